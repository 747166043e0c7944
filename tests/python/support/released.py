"""Describes the installed package's interface, and says how it falls short of a recorded one.

tests/stored/format1/record.py runs the describing half on the release, and the tests run both on each build.
"""

import argparse
import importlib
import inspect
from pathlib import Path
from unittest import mock

import numpy as np

import ropekit
from ropekit import Rope, cli

FORMAT1 = Path(__file__).parents[2] / "stored/format1"


def ropes():
    """Between them, these use every part of a serialized Rope."""
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    longrope = yarn | {"rope_type": "longrope", "short_factor": [1.0, 1.5], "long_factor": [2.0, 3.0]}
    return {
        "plain": Rope(8, pairing="split_half", theta=5e5),
        "yarn": Rope(16, pairing="interleaved", rotary_dim=8, rotary_offset=4, scaling=yarn),
        "longrope": Rope(4, pairing="split_half", scaling=longrope, seq_len=100),
        "mrope": Rope(6, pairing="split_half", inv_freq=[7.0, 0.25, 0.0], pair_axis=[0, 1, 2]),
    }


def behaviour(rope):
    """What a Rope says of itself, and the bits that it gives for one token."""
    head = np.arange(1, rope.head_dim + 1, dtype=np.float32)[None]
    positions = np.array([[2**31 - 1], [-70001], [3]])[: rope.axes]
    rotated, _ = rope.apply(head, None, positions)
    return {"scheme": rope.scheme, "lengths": list(rope.valid_lengths), "bits": rotated.tobytes().hex()}


def names(module_name):
    """Each public name of a module and of its classes, but for constants, with any parameters."""
    module = importlib.import_module(module_name)
    found = {}
    for name in getattr(module, "__all__", ["main"]):
        value = getattr(module, name)
        if name.isupper():
            continue
        found[name] = _parameters(value)
        if inspect.isclass(value):
            for member in {*dir(value), *inspect.get_annotations(value)} - {*dir(dict), *dir(Exception)}:
                if not member.startswith("_"):
                    found[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    return found


def _parameters(value):
    if not (inspect.isroutine(value) or value is Rope or hasattr(value, "__dataclass_fields__")):
        return []
    marks = {inspect.Parameter.KEYWORD_ONLY: "keyword ", inspect.Parameter.POSITIONAL_ONLY: "unnamed "}
    return [
        marks.get(parameter.kind, "") + str(parameter.replace(annotation=parameter.empty))
        for parameter in inspect.signature(value).parameters.values()
    ]


def pickled_paths():
    """Pickles name a class or a function by the module that defines it, even if that one is private."""
    values = [getattr(ropekit, name) for name in ropekit.__all__]
    return [f"{x.__module__}:{x.__name__}" for x in values if x.__module__.startswith("ropekit")]


def commands():
    """Each command's arguments, written as parameters, with each choice of a flag as a further one."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse_args:
        parse_args.return_value.run.return_value = 0
        cli.main([])
    return dict(_commands(parse_args.call_args.args[0]))


def _commands(parser):
    arguments = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _commands(command)
            continue
        default = "" if action.required and action.nargs != "*" else f"={action.default!r}"
        for flag in action.option_strings:
            arguments.append(f"keyword {flag} [{action.nargs}]{default}")
            arguments += [f"keyword {flag} {choice}=allowed" for choice in action.choices or ()]
        if not action.option_strings:
            arguments.append(f"{action.dest} [{action.nargs}]{default}")
    yield parser.prog, arguments


def breaks(released, present):
    """Lists what a caller of `released` would miss. Both map names to lists of parameters."""
    found = []
    for name, old in released.items():
        if name not in present:
            found.append(f"{name} is gone")
            continue
        new = present[name]
        old_order, new_order = ([x for x in xs if not x.startswith(("keyword ", "*"))] for xs in (old, new))
        if new_order[: len(old_order)] != old_order:
            found.append(f"{name} must begin with {old_order}")
        found += [f"{name} has lost {x}" for x in old if x not in new and x not in old_order]
        found += [
            f"{name} needs a default for {x}" for x in new if x not in old and "=" not in x and x[0] != "*"
        ]
    return found
