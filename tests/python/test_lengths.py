"""A Rope that depends on the length works up to its last valid position, and is refused past it."""

import numpy as np
import pytest

from configs import DYNAMIC, LONGROPE
from formulas import normal
from ropekit import Rope


def heads(rope, tokens=1):
    return normal(tokens, 1, rope.head_dim)


CALLS = {
    "start": lambda rope, p: rope.apply(heads(rope, 2), None, p - 1),
    "ids": lambda rope, p: rope.apply_(heads(rope), None, np.array([p])),
    "float ids": lambda rope, p: rope.apply_(heads(rope), None, np.float32([p]), inverse=True),
    "offsets": lambda rope, p: rope.apply_(heads(rope, 2)[None], offsets=np.array([p - 1])),
    "table": lambda rope, p: rope.write_table_(normal(2, rope.rotary_dim), p - 1),
    "keys": lambda rope, p: rope.scores(p + 1, 0),
    "query": lambda rope, p: rope.buckets(1, p, 64),
    "first_negative": lambda rope, p: rope.first_negative(p + 1),
    "decay_bound": lambda rope, p: rope.decay_bound([-p]),
    "attention": lambda rope, p: rope.attention_mass(heads(rope, p + 1), heads(rope, p + 1), [0], [0]),
}


@pytest.mark.parametrize("config", [DYNAMIC, LONGROPE], ids=["dynamic", "longrope"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_first_position_past_the_valid_lengths_is_refused(config, call):
    rope = Rope.from_config(config)
    call(rope, 4095)
    with pytest.raises(ValueError, match="up to a length of 4096; build it with a seq_len"):
        call(rope, 4096)
    call(Rope.from_config(config, seq_len=4097), 4096)


def test_keys_that_the_mask_hides_do_not_count():
    rope = Rope.from_config(LONGROPE)
    np.testing.assert_array_equal(rope.scores(5000, 9, causal=True)[:10], rope.scores(10, 9, causal=True))


@pytest.mark.parametrize("position", [2 * 10**13 + 1, -(10**17) - 3, 2**63 - 1, -(2**63)])
def test_the_oracle_is_exact_at_any_position(position):
    frequency = 0.8146172338565447
    numerator, denominator = frequency.as_integer_ratio()
    two_pi = 62831853071795864769252867665590057683943387987502  # Times 10^49.
    angle = position * numerator * 10**49 // denominator % two_pi / 10**49
    rope = Rope(2, pairing="split_half", inv_freq=[frequency])
    got, _ = rope.apply(np.array([[1.0, 0.0]]), None, position, backend="reference")
    np.testing.assert_allclose(got[0], [np.cos(angle), np.sin(angle)], rtol=0, atol=1e-15)
