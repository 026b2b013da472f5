"""An editor's view of the daemon, beside the same agent on a bare pipe."""

from tests.support.daemon import SCRIPTED_AGENT
from tests.support.editor import Editor

from . import Figure, milliseconds, resident_megabytes, scratch_daemon


def _turns(name, editor):
    session = editor.new()

    def turn(*script):
        editor.forget()
        editor.ended(editor.prompt(session, *script))

    yield Figure(f"A turn's round trip, {name}", milliseconds(lambda: turn("ping"), 300))
    flood = {"stream": {"count": 8000}}
    yield Figure(f"8,000 chunks, {name}", milliseconds(lambda: turn(flood), 5))


def run():
    with scratch_daemon() as daemon:
        yield Figure("Daemon, killed and answering again", milliseconds(daemon.restart, 5))
        yield Figure("Daemon's memory, idle", resident_megabytes(daemon.process.pid), "MB")
        yield Figure("portside inbox", milliseconds(lambda: daemon.cli("inbox"), 9))
        yield Figure(
            "Editor's start to a ready session", milliseconds(lambda: daemon.editor().new(), 5)
        )
        yield from _turns("through the bridge", daemon.editor())
        pipe = Editor(SCRIPTED_AGENT, daemon.environment, daemon.folder)
        pipe.call("initialize", protocolVersion=1, clientCapabilities={})
        yield from _turns("on a bare pipe", pipe)
        pipe.close()
