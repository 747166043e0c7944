"""What users stored with release 0.2.0 opens whole, and gives the results that it gave then."""

import json
import pickle

import diffusers
import pytest
import torch
import transformers

import ropekit.diffusers
import ropekit.torch
import ropekit.transformers
from released import breaks
from released_torch import logits, schema_parameters, schemas, tiny_llama
from stored_torch import FORMAT2, behaviour, load, ropes, step, video

RECORD = json.loads((FORMAT2 / "results.json").read_text())


def with_the_recorded(library):
    return pytest.mark.skipif(
        library.__version__.split(".")[:2] != RECORD["versions"][library.__name__].split(".")[:2],
        reason=f"{library.__name__} does not promise to load another version's pickles",
    )


def test_pickled_ropes():
    loaded = load("ropes")
    assert loaded == ropes()
    assert {name: behaviour(rope) for name, rope in loaded.items()} == RECORD["ropes"]


@with_the_recorded(transformers)
@pytest.mark.parametrize("name", ["own", "chosen"])
def test_a_pickled_patched_transformers_model(name):
    """At position 2^30 the stock rotation is wrong, so only a patched model gives the recorded logits."""
    model, recorded = load("patched_llamas")[name], torch.tensor(RECORD["logits"][name])
    for each in (model, pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(logits(each, 2**30), recorded, rtol=0, atol=1e-4)
    assert torch.equal(logits(ropekit.transformers.unpatch(model), 2**30), logits(tiny_llama(), 2**30))


@with_the_recorded(diffusers)
def test_a_pickled_patched_diffusers_model():
    model, recorded = load("patched_wan"), torch.tensor(RECORD["video"])
    with torch.autograd.profiler.profile() as profile:
        torch.testing.assert_close(video(model), recorded)
    assert "ropekit::rotate" in [event.name for event in profile.function_events]
    assert model.blocks[0].attn1.processor.threads == 2
    torch.testing.assert_close(video(ropekit.diffusers.unpatch(model)), recorded)


def test_an_exported_program():
    module = torch.export.load(FORMAT2 / "step.pt2").module()
    torch.testing.assert_close(step(module), torch.tensor(RECORD["step"]))


def test_every_overload_that_an_exported_program_may_hold_keeps_its_arguments():
    recorded = (FORMAT2 / "schemas.txt").read_text().splitlines()
    assert breaks(schema_parameters(recorded), schema_parameters(schemas())) == []
