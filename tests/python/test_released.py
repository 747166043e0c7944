"""Ropes stored in format 1 open, and the documented functions and commands keep their parameters."""

import json
import pickle
import pkgutil
import subprocess
import sys

import pytest

import released
from released import FORMAT1, breaks
from ropekit import Rope

RECORD = json.loads((FORMAT1 / "python.json").read_text())


@pytest.mark.parametrize("name", RECORD["serialized"])
def test_a_stored_rope_loads_and_gives_the_releases_bits(name):
    deserialized = Rope.from_bytes(bytes.fromhex(RECORD["serialized"][name]))
    unpickled = pickle.loads((FORMAT1 / "ropes.pickle").read_bytes())[name]
    assert deserialized == unpickled == released.ropes()[name]
    assert released.behaviour(deserialized) == released.behaviour(unpickled) == RECORD["behaviour"][name]
    assert unpickled.theta is None


@pytest.mark.parametrize("module", ["ropekit", "ropekit.cli", "ropekit.plot"])
def test_released_names_keep_their_parameters(module):
    assert breaks(RECORD["names"][module], released.names(module)) == []


@pytest.mark.parametrize("path", RECORD["pickled_paths"])
def test_a_path_that_a_pickle_may_hold_leads_to_the_public_name(path):
    assert pkgutil.resolve_name(path) is pkgutil.resolve_name("ropekit:" + path.partition(":")[2])


def test_released_commands_keep_their_flags():
    assert breaks(RECORD["commands"], released.commands()) == []


def test_the_package_runs_as_a_module_and_reports_the_librarys_version():
    header = (FORMAT1.parents[2] / "include/ropekit/c/types.h").read_text()
    name, version = subprocess.check_output([sys.executable, "-m", "ropekit", "--version"], text=True).split()
    assert name == "ropekit"
    assert f'#define ROPEKIT_VERSION "{version}"' in header


@pytest.mark.parametrize(
    ("present", "allowed"),
    [
        ({"f": ["a", "b=1", "c=2", "keyword y=0", "keyword x=0"], "g": ["a"]}, True),
        ({}, False),
        ({"f": ["a", "keyword x=0"]}, False),
        ({"f": ["a", "b=1"]}, False),
        ({"f": ["a", "b=2", "keyword x=0"]}, False),
        ({"f": ["a", "c=2", "b=1", "keyword x=0"]}, False),
        ({"f": ["a", "keyword b=1", "keyword x=0"]}, False),
        ({"f": ["a", "b=1", "keyword x=0", "keyword y"]}, False),
    ],
)
def test_the_comparison_allows_additions_alone(present, allowed):
    assert (breaks({"f": ["a", "b=1", "keyword x=0"]}, present) == []) == allowed
