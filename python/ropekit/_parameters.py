"""Writes what a Rope was built from as the `rope_parameters` of a transformers config."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ropekit import _core
from ropekit._model import json_of, mrope_pair_axis

Parameters = dict[str, Any]

_TAKE_AN_ATTENTION_FACTOR = ("yarn", "longrope")


def to_parameters(rope: _core.Rope) -> Parameters:
    """Gives the first spelling that builds this rotation again. `rope` is a Rope's copy of its properties."""
    if not rope.theta:
        raise ValueError(
            "this Rope holds only frequencies, which transformers has no scheme for; build it from theta "
            "and scaling, or with from_config"
        )
    for parameters in _spellings(rope):
        if _builds(parameters, rope):
            return parameters | _partial_factor(rope) | _sections(rope)
    if rope.attention_factor != 1 and rope.scheme not in _TAKE_AN_ATTENTION_FACTOR:
        raise ValueError(f"transformers reads an attention_factor for yarn and longrope, not {rope.scheme}")
    raise ValueError(
        "transformers has no scheme that gives this Rope's frequencies, or the Rope was pickled by a release "
        "that kept no scaling; if so, build it again"
    )


def _spellings(rope: _core.Rope) -> Iterator[Parameters]:
    # transformers lacks an NTK alpha, and takes dynamic NTK's trained length from outside these parameters.
    # Either gives the frequencies of a larger theta, which the ratio of two pairs shows.
    if rope.scheme == "ntk_alpha" or (rope.scheme == "dynamic" and rope.valid_lengths[0] > 1):
        pairs = len(rope.inv_freq)
        theta = (rope.inv_freq[0] / rope.inv_freq[-1]) ** (pairs / (pairs - 1)) if pairs > 1 else rope.theta
        yield {"rope_type": "default", "rope_theta": float(f"{theta:.14g}")}
        return
    parameters = copy.deepcopy(rope.scaling) | {"rope_theta": rope.theta}
    yield parameters
    if rope.scheme in _TAKE_AN_ATTENTION_FACTOR:
        yield parameters | {"attention_factor": rope.attention_factor}


def _builds(parameters: Parameters, rope: _core.Rope) -> bool:
    """The sign of the frequencies is left out: like the pairing, a direction belongs to a model's code."""
    scaling, seq_len = json_of("scaling", parameters), rope.valid_lengths[0]
    try:
        built = _core.create(rope.rotary_dim, _core.Pairing.split_half, 0, 0, 0, [], 0, [], seq_len, scaling)
    except ValueError:
        return False
    same_frequencies = np.allclose(built.inv_freq, np.abs(rope.inv_freq), rtol=1e-13, atol=0)
    return same_frequencies and built.attention_factor == rope.attention_factor


def _partial_factor(rope: _core.Rope) -> Parameters:
    """A slice that ends the head, as MLA's does, has a key of its own elsewhere in the config."""
    if rope.rotary_dim == rope.head_dim or rope.rotary_offset:
        return {}
    if rope.scheme == "proportional":
        raise ValueError(
            "transformers has proportional scaling only for a whole head, but rotary_dim is less"
        )
    share = rope.rotary_dim / rope.head_dim
    rounds_down = int(rope.head_dim * share) < rope.rotary_dim
    return {"partial_rotary_factor": math.nextafter(share, 1) if rounds_down else share}


def _sections(rope: _core.Rope) -> Parameters:
    if rope.axes == 1:
        return {}
    sections = [rope.pair_axis.count(axis) for axis in range(rope.axes)]
    if mrope_pair_axis(sections, "blocks") == rope.pair_axis:
        return {"mrope_section": sections}
    if mrope_pair_axis(sections, "interleaved") == rope.pair_axis:
        return {"mrope_section": sections, "mrope_interleaved": True}
    raise ValueError(
        "no mrope_section gives this pair_axis, whose axes are neither in blocks nor interleaved"
    )
