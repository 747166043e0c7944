"""`to_parameters` builds the same rotation again, or refuses. with_torch has transformers read it."""

import copy
import json
import pickle

import pytest

from ropekit import Rope, mrope_pair_axis

TRAINED = {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0} | TRAINED
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5] * 4, "long_factor": [2.0, 3.0] * 4} | TRAINED
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0} | TRAINED


def rope(head_dim=16, **options):
    return Rope(head_dim, pairing="split_half", **options)


@pytest.mark.parametrize(
    "parameters",
    [
        {"rope_type": "default"},
        {"rope_type": "default", "partial_rotary_factor": 0.25},
        {"rope_type": "default", "mrope_section": [2, 3, 3]},
        {"rope_type": "default", "mrope_section": [4, 2, 2], "mrope_interleaved": True},
        {"rope_type": "linear", "factor": 2.5},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 3.0} | TRAINED,
        {"rope_type": "proportional", "partial_rotary_factor": 0.25, "factor": 2.0},
        YARN,
        YARN | {"beta_fast": 16.0, "beta_slow": 2.0, "truncate": False, "attention_factor": 1.3},
        YARN | {"mscale": 1.0, "mscale_all_dim": 0.7},
        LONGROPE | {"factor": 8.0},
        LONGROPE | {"attention_factor": 1.1},
        DYNAMIC,
    ],
    ids=lambda parameters: parameters["rope_type"],
)
def test_a_rope_gives_back_the_parameters_that_built_it(parameters):
    parameters = parameters | {"rope_theta": 500.0}
    built = rope(scaling=parameters)
    for same in (built, copy.deepcopy(built), pickle.loads(pickle.dumps(built))):
        assert json.loads(json.dumps(same.to_parameters())) == parameters
    built.to_parameters().get("long_factor", []).clear()
    assert built.to_parameters() == parameters


@pytest.mark.parametrize(
    ("options", "alpha"),
    [({"scaling": {"rope_type": "ntk_alpha", "alpha": 9}}, 9), ({"scaling": DYNAMIC, "seq_len": 128}, 3)],
)
def test_ntk_scaling_becomes_a_theta(options, alpha):
    wanted = {"rope_type": "default", "rope_theta": pytest.approx(1e4 * alpha ** (16 / 14), rel=1e-13)}
    assert rope(**options).to_parameters() == wanted


def test_a_partial_factor_never_rounds_down_to_fewer_channels():
    for head_dim in range(4, 130, 2):
        for rotary_dim in range(2, head_dim, 2):
            share = rope(head_dim, rotary_dim=rotary_dim).to_parameters()["partial_rotary_factor"]
            assert int(head_dim * share) == rotary_dim


def test_the_slice_of_a_head_keeps_the_scheme():
    whole = pickle.loads(pickle.dumps(rope(rotary_dim=8, scaling=YARN)))
    assert whole.rotary_only().to_parameters() == YARN | {"rope_theta": 1e4}
    assert rope(24, rotary_offset=8, scaling=YARN).to_parameters() == YARN | {"rope_theta": 1e4}


def test_interleaved_axes_are_found_from_the_pairs():
    axes = mrope_pair_axis([24, 20, 20], "interleaved")
    assert rope(128, scaling=rope(128, pair_axis=axes).to_parameters()).pair_axis.tolist() == axes


@pytest.mark.parametrize(
    ("undescribed", "message"),
    [
        (rope(inv_freq=[0.5] * 8), "only frequencies"),
        (Rope.from_bytes(rope(scaling=YARN).to_bytes()), "only frequencies"),
        (Rope.axial([8, 8], pairing="split_half"), "no scheme"),
        (rope(scaling={"rope_type": "ntk", "factor": 4.0}), "no scheme"),
        (rope(attention_factor=1.2), "attention_factor"),
        (rope(pair_axis=[1, 0, 0, 2, 0, 1, 0, 0]), "mrope_section"),
        (rope(rotary_dim=8, scaling={"rope_type": "proportional"}), "whole head"),
    ],
    ids=range(7),
)
def test_what_transformers_has_no_scheme_for_is_refused(undescribed, message):
    with pytest.raises(ValueError, match=message):
        undescribed.to_parameters()


def test_a_pickle_of_version_2_is_described_only_if_it_has_no_scaling():
    plain, scaled = Rope.__new__(Rope), Rope.__new__(Rope)
    plain.__setstate__((2, rope().to_bytes(), 1e4))
    scaled.__setstate__((2, rope(scaling=YARN).to_bytes(), 1e4))
    assert (plain, scaled) == (rope(), rope(scaling=YARN))
    assert plain.to_parameters() == {"rope_type": "default", "rope_theta": 1e4}
    with pytest.raises(ValueError, match="build it again"):
        scaled.to_parameters()
