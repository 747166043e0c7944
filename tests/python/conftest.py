import json
import os

import hypothesis
import pytest

import ropekit
from configs import LLAMA3

hypothesis.settings.register_profile("repeatable", deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--torch", action="store_true", help="also run the tests that need torch and transformers"
    )


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "with_torch" and not config.getoption("--torch") else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda" not in ropekit.backends():
        if os.environ.get("ROPEKIT_REQUIRE_GPU") == "1":
            pytest.fail("ROPEKIT_REQUIRE_GPU is 1, but there is no GPU, or this build has no CUDA")
        pytest.skip("no GPU")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a Llama 3.1 config in it and in the folder `llama-3.1-8b`."""
    (tmp_path / "llama-3.1-8b").mkdir()
    for place in (tmp_path, tmp_path / "llama-3.1-8b"):
        (place / "config.json").write_text(json.dumps(LLAMA3))
    monkeypatch.chdir(tmp_path)
    return tmp_path
