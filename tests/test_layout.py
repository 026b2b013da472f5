"""What lint-imports cannot check."""

import ast
import sys
from pathlib import Path

from portside_server import guest


def imported(path):
    depth = len(path.relative_to(Path(guest.__file__).parent).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not 0 < node.level <= depth:
            yield ".." if node.level else node.module.partition(".")[0]


def test_guests_import_only_the_standard_library_and_each_other():
    modules = list(Path(guest.__file__).parent.rglob("*.py"))
    foreign = {
        (path.name, name)
        for path in modules
        for name in imported(path)
        if name not in sys.stdlib_module_names
    }
    assert modules and not foreign
