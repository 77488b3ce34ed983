import sys

import pytest

from tests.small_models import write_models


@pytest.fixture
def project(pytester, monkeypatch):
    """A folder with a few models, in which pytest runs in this process."""
    write_models(pytester.path)
    # pytester would forget the modules that a run imported, but extensions and registries cannot be loaded twice.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
    yield pytester
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(str(pytester.path)):
            del sys.modules[name]
