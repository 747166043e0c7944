"""Arguments that could be meant in two ways are refused, and each error's advice gives the right result."""

import numpy as np
import pytest

import ropekit
from formulas import normal
from ropekit import PagedCache, Rope

ROPE = Rope(8, pairing="split_half")


def test_a_latent_cache_is_not_shifted_as_several_heads():
    rows = normal(2, 4, 72)
    before = rows.copy()
    with pytest.raises(ValueError, match=r"head_dim 72.*slice out the channels"):
        ROPE.shift_(rows, 3)
    np.testing.assert_array_equal(rows, before)


def test_a_table_with_a_batch_axis_is_refused_at_decode():
    q, ids = normal(3, 1, 2, 8), np.array([[5], [70], [900]])
    angles = ids[..., None] * ROPE.inv_freq
    cos, sin = np.float32([np.cos(angles), np.sin(angles)])
    with pytest.raises(ValueError, match=r"reshape it to \[batch \* seq, pairs\]"):
        ROPE.apply(q, table=(cos, sin))
    got, _ = ROPE.apply(q, None, np.arange(3)[:, None], table=(cos.reshape(3, 4), sin.reshape(3, 4)))
    np.testing.assert_allclose(got, ROPE.apply(q, None, ids)[0], atol=1e-5)


@pytest.mark.parametrize("slots", [[[4, 0, 1], [7, 5, 2]], [[6], [3]], [[6, 1]]])
def test_slots_may_have_the_shape_of_the_batch(slots):
    slots = np.repeat(slots, 2, axis=1)[:, ::2]  # They are evenly strided, and not contiguous.
    k, cache = normal(*slots.shape, 1, 8), np.zeros((2, 4, 1, 8), np.float32)
    want, _ = ROPE.apply(k, None, 9)
    ROPE.apply_and_cache_(None, k, None, 9, cache=PagedCache(cache, None), slots=slots)
    np.testing.assert_array_equal(cache.reshape(8, 1, 8)[slots], want)
    ROPE.shift_(cache, slots + 1, slots)
    ROPE.shift_(want, slots + 1)
    np.testing.assert_array_equal(cache.reshape(8, 1, 8)[slots], want)


@pytest.mark.parametrize(
    ("slots", "message"),
    [([0, 1, 2], "only the first 3"), ([[0, 1, 2], [3, 1, 5]], r"slots\[1\] and slots\[4\] are both 1")],
)
def test_slots_that_would_lose_a_token_are_refused(slots, message):
    k, cache = normal(2, 3, 1, 8), np.zeros((2, 4, 1, 8), np.float32)
    with pytest.raises(ValueError, match=message):
        ROPE.apply_and_cache_(None, k, None, 9, cache=PagedCache(cache, None), slots=np.array(slots))
    assert not cache.any()
    np.testing.assert_array_equal(k, normal(2, 3, 1, 8))


def test_positions_may_be_broadcast_on_purpose():
    q = normal(3, 2, 8)
    got, _ = ROPE.apply(q, None, np.broadcast_to(7, 3))
    np.testing.assert_array_equal(got, ROPE.apply(q, None, np.full(3, 7))[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ROPE.apply(normal(1, 8), position=3), "^unexpected keyword argument 'position'"),
        (lambda: ROPE.shift_(normal(1, 8)), r"^Rope\.shift_\(\) missing"),
        (lambda: ropekit.warm_up("cuda:0"), "^device "),
    ],
)
def test_an_error_names_only_what_the_caller_wrote(call, message):
    with pytest.raises(TypeError, match=message):
        call()
