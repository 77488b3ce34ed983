import importlib.util
import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["pytester"]

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
settings.register_profile("thorough", max_examples=500, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def tf():
    """Real TensorFlow, with its own optimisations off. A test that asks for it is marked `oracle`."""
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    return importlib.import_module("tensorflow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    absent = importlib.util.find_spec("tensorflow") is None
    for item in items:
        if "tf" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.oracle)
        if item.get_closest_marker("oracle"):
            item.add_marker(pytest.mark.slow)
        if absent and item.get_closest_marker("oracle"):
            item.add_marker(pytest.mark.skip(reason="TensorFlow is not installed"))
