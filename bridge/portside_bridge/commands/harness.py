from .. import terminal
from ..api import Api
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(list_harnesses)
    parser.verb("list", "each harness, its version, or how to install it", list_harnesses)


def list_harnesses(arguments: Arguments) -> None:
    harnesses = Api()("GET", "/harnesses", versions=True)
    if arguments.json:
        return terminal.print_json(harnesses)
    terminal.table(
        ("NAME", "VERSION", "PROTOCOLS", "INSTALL WITH"),
        (
            (
                each["name"],
                each["installedVersion"] or ("found" if each["found"] else "missing"),
                ", ".join(each["protocols"]) or "-",
                "" if each["found"] else each["install"],
            )
            for each in harnesses
            if not each["problems"]
        ),
    )
    for problem in (problem for each in harnesses for problem in each["problems"]):
        terminal.say(f"! {problem}")
    return None
