import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
import refusals
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the sweeps that are too long for CI")
    parser.addoption(
        "--rewrite-refusals",
        action="store_true",
        help="run only the tests that have lists of expected refusals, and make the lists say what they find",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: runs only with --thorough")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rewrite-refusals"):
        items[:] = [item for item in items if "expect_refusals" in item.fixturenames]
    for item in items:
        if item.get_closest_marker("thorough") and not config.getoption("--thorough"):
            item.add_marker(pytest.mark.skip("needs --thorough"))


@pytest.fixture
def expect_refusals(request):
    """Takes the name of a list in `refusals/`, and for each case that was tried why it was refused, or None."""
    return refusals.rewrite if request.config.getoption("--rewrite-refusals") else refusals.check


@pytest.fixture
def thorough(request):
    return request.config.getoption("--thorough")


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
