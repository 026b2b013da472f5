import os

from .. import home
from ..main import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.does(serve, data=False)


def serve(_: Arguments) -> None:
    command = home.serve_command()
    os.execv(command[0], command)
