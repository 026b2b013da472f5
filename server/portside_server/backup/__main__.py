"""`VERB STATE CONFIG FILE [--with-key]`. It prints a manifest, or {"error", "code"}."""

import asyncio
import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from ..errors import Problem
from ..secrets.vault import Vault
from ..settings import Home
from ..store import Database
from ..wire import Json
from . import archive, restoring


def _key(home: Home) -> bytes | None:
    with closing(Database(home.database, writes=False)) as database:
        return asyncio.run(Vault(database, home.master_key, "file").kept_key())


def _backup(home: Home, file: Path, *, with_key: bool) -> Json:
    key = _key(home) if with_key and home.database.exists() else None
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.") as draft:
        manifest = archive.write(home, draft.file, key=key)
        draft.flush()
        os.fsync(draft.fileno())
        os.replace(draft.name, file)
        Path(draft.name).touch()  # for the `with` to remove
    return manifest


def main() -> None:
    verb, state, config, file, *flags = sys.argv[1:]
    home = Home(Path(state), Path(config))
    try:
        if verb == "backup":
            result = _backup(home, Path(file), with_key=bool(flags))
        else:
            result = {"check": restoring.check, "restore": restoring.restore}[verb](
                home, Path(file)
            )
    except Problem as problem:
        result = {
            "error": problem.detail,
            "code": problem.code or (2 if problem.status < 500 else 1),
        }
    except OSError as error:
        result = {
            "error": f"{error.strerror}: {error.filename or file}. Nothing was changed.",
            "code": 1,
        }
    print(json.dumps(result))


main()
