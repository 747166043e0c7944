"""The rules by which `ropekit context` chooses, and the candidates that it takes from a config."""

import argparse
import json
import math
from dataclasses import replace

import pytest

from configs import GEMMA3, LLAMA3, LONGROPE
from ropekit import Rope
from ropekit.cli.context import candidates
from ropekit.cli.context.results import Candidate, Scores, Study


def candidate(label, copied=(0.9,) * 4, loss=(3.0,) * 4, short=10.0):
    scores = Scores([1, 2, 3, 4], list(loss), [1, 2, 3, 4], list(copied))
    return Candidate(label, {"rope_theta": label}, short, scores)


def study(*rows, reference=None):
    return Study("m", "t", "float32", 8, 4, 0, "float32", 4, None, reference or candidate("own"), list(rows))


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (candidate("a", copied=(0.9, 0.9, 0.9, 0.5)), None),
        (candidate("a", copied=(1, 1, 1, 0.4), loss=(2,) * 4), "loses retrieval"),
        (candidate("a", loss=(3, 3, 3, 4)), "loss rises"),
        (candidate("a", loss=(3, 3, 3, math.nan)), "loss rises"),
        (candidate("a", short=13), "hurts short text"),
        (replace(candidate("a"), parameters=None), "no config gives it"),
    ],
    ids=range(6),
)
def test_one_fault_rules_a_rotation_out(row, fault):
    assert (study(row).fault(row, dense=False), study(row).choice) == (fault, None if fault else row)


def test_a_model_that_cannot_copy_gets_no_recommendation():
    assert (
        study(candidate("a", copied=(0.1,) * 4), reference=candidate("own", copied=(0.1,) * 4)).choice is None
    )


def test_retrieval_decides_and_losses_break_a_near_tie():
    rows = [candidate("reads well", (0.9, 0.9, 0.9, 0.6), (2,) * 4), candidate("costly", short=12)]
    rows.append(candidate("cheap", (0.85,) * 4))
    assert [x.label for x in study(*rows).ranked(dense=False)] == ["cheap", "costly", "reads well"]


def test_a_dense_run_overrules_the_probe():
    reference, first, second = candidate("own"), candidate("a"), candidate("b", short=11)
    reference.dense, first.dense = reference.probe, candidate("", copied=(0,) * 4).probe
    assert study(first, second, reference=reference).choice is None
    second.dense = second.probe
    assert study(first, second, reference=reference).choice is second


def plan(config, length, folder):
    (folder / "config.json").write_text(json.dumps(config))
    return candidates.plan(
        folder, argparse.Namespace(length=length, ignore=None, layer_type=None, only=False)
    )


def test_a_plain_model_gets_every_scheme_from_the_ratio_of_the_lengths_on(tmp_path):
    labels = plan({"model_type": "llama", "max_position_embeddings": 1000}, 2100, tmp_path).overrides
    assert [x for x in labels if x.startswith("yarn")] == ["yarn 2.25", "yarn 2.75", "yarn 3.25", "yarn 4.25"]
    assert {label.split()[0] for label in labels} == {"yarn", "dynamic", "linear", "theta"}


@pytest.mark.parametrize(("config", "kind"), [(LLAMA3, None), (LONGROPE, None), (GEMMA3, "full_attention")])
def test_a_scaled_model_has_its_own_scheme_stretched(config, kind, tmp_path):
    linear = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}} if kind else {}
    config = config | linear | {"max_position_embeddings": 2**17}
    found = plan(config, 2**18, tmp_path)
    own, first = (
        Rope.from_config(config, kind, 2**18, **x) for x in ({}, next(iter(found.overrides.values())))
    )
    assert (found.trained, found.layer_type, first.scheme) == (2**17, kind, own.scheme)
    assert first.inv_freq[-1] == pytest.approx(own.inv_freq[-1] / 2)
