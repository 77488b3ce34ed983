"""What a user names as `FILE.py:NAME`."""

import os
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphcheck import files
from graphcheck.errors import GraphcheckError, suggestion


@contextmanager
def defined_in(script: str, name: str) -> Iterator[Any]:
    """As when Python runs it, the script can import the modules beside it, until the block ends."""
    files.read_bytes(script)
    sys.path.insert(0, folder := str(files.expand(script).resolve().parent))
    try:
        with users_code(script):
            defined = runpy.run_path(os.fspath(files.expand(script)))
        if name not in defined:
            raise GraphcheckError(f"{script} defines no {name!r}{suggestion(name, defined)}")
        yield defined[name]
    finally:
        sys.path.remove(folder)


@contextmanager
def users_code(what: str) -> Iterator[None]:
    try:
        yield
    except GraphcheckError:
        raise
    except (Exception, SystemExit) as error:
        raise GraphcheckError(f"{what} raised {error!r}; run it alone to see where") from error
