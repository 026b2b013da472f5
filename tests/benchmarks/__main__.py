import importlib
import pkgutil
import sys

import tests.benchmarks

found = [each.name for each in pkgutil.iter_modules(tests.benchmarks.__path__)]
missed = False
for name in sys.argv[1:] or [name for name in found if name != "__main__"]:
    for figure in importlib.import_module(f"tests.benchmarks.{name}").run():
        over = figure.goal is not None and figure.value > figure.goal
        missed |= over
        goal = f"goal {figure.goal:g}" + " MISSED" * over if figure.goal else ""
        print(f"{figure.name:62}{figure.value:9.2f} {figure.unit:3} {goal}", flush=True)
sys.exit(missed)
