import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from configs import YARN
from formulas import assert_rotated, normal
from ropekit import PagedCache, RmsNorm, Rope

ROPE = Rope(16, pairing="split_half", scaling=YARN)
# A shift is a rotation without the attention factor.
SHIFT = Rope(16, pairing="split_half", inv_freq=ROPE.inv_freq)


def activations():
    return normal(4, 4, 16), normal(4, 2, 16, seed=1), normal(4, 2, 24, seed=2)


def test_the_fused_call_rotates_as_apply_does_and_skips_padding():
    q, k, v = activations()
    options = {"q_norm": RmsNorm(normal(16)), "k_norm": RmsNorm(normal(16, seed=3), 0.1)}
    options |= {"cu_seqlens": np.array([0, 1, 4]), "offsets": np.array([50, 7])}
    q_alone, k_alone = q.copy(), k.copy()
    ROPE.apply_(q_alone, k_alone, **options)
    hnd = np.zeros((2, 2, 4, 24), np.float32)
    cache = PagedCache(np.zeros((2, 4, 2, 16), np.float32), hnd.swapaxes(1, 2))

    ROPE.apply_and_cache_(q, k, v, cache=cache, slots=np.array([5, -1, 0]), **options)

    assert_array_equal(q, q_alone)
    assert_array_equal(k, k_alone)
    for stored, source in ((cache.k_cache, k), (cache.v_cache, v)):
        expected = np.zeros_like(stored)
        expected[1, 1], expected[0, 0] = source[0], source[2]
        assert_array_equal(stored, expected)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_fp8_stores_each_input_over_its_own_scale(dtype):
    _, k, v = activations()
    k_scale, v_scale = np.array(0.5, np.float32), np.array([0.25, 2], np.float32)
    cache = PagedCache(np.zeros((1, 4, 2, 16), dtype), np.zeros((1, 4, 2, 24), dtype), k_scale, v_scale)
    ROPE.apply_and_cache_(None, k, v, 3, cache=cache, slots=np.arange(4))
    assert cache.k_cache.tobytes() == (k / k_scale).astype(dtype).tobytes()
    assert cache.v_cache.tobytes() == (v / v_scale[:, None]).astype(dtype).tobytes()


def test_mla_fills_two_slices_of_one_cache():
    rope = Rope(48, pairing="interleaved", rotary_offset=32).rotary_only()
    latent, k_pe, rows = normal(2, 1, 24), normal(2, 1, 16, seed=1), np.zeros((1, 2, 1, 40), np.float32)
    rope.apply_and_cache_(
        None, k_pe, latent, 9, cache=PagedCache(rows[..., 24:], rows[..., :24]), slots=np.arange(2)
    )
    assert_rotated(rope, rows[0, ..., 24:], normal(2, 1, 16, seed=1), [9, 10])
    assert_array_equal(rows[0, ..., :24], latent)


def test_a_bad_slot_or_cache_is_refused_before_anything_is_written():
    q, k, _ = activations()
    cache = PagedCache(np.zeros((1, 4, 2, 16), np.float32), None)
    with pytest.raises(ValueError, match="slots"):
        ROPE.apply_and_cache_(q, k, None, 1, cache=cache, slots=np.array([0, 1, 2, 4]))
    with pytest.raises(TypeError, match="cache is of type ndarray"):
        ROPE.apply_and_cache_(q, k, None, 1, cache=cache.k_cache, slots=np.arange(4))
    with pytest.raises(TypeError, match=r"cache\.k_scale is of type float"):
        ROPE.apply_and_cache_(q, k, None, 1, cache=PagedCache(cache.k_cache, None, 0.5), slots=np.arange(4))
    assert not cache.k_cache.any()
    assert_array_equal(q, activations()[0])


@pytest.mark.parametrize("deltas", [-40, np.array([3, 0, -9, 2**30])])
def test_shift_does_not_reapply_the_attention_factor(deltas):
    k = normal(4, 2, 16)
    ROPE.shift_(k, deltas)
    assert_rotated(SHIFT, k, normal(4, 2, 16), np.broadcast_to(deltas, 4))


def test_shift_moves_only_the_chosen_slots_of_a_cache():
    cache = PagedCache(normal(2, 2, 1, 16), normal(2, 2, 1, 16))
    ROPE.shift_(cache, np.array([5, 6, -7]), slots=np.array([3, -1, 0]))
    assert_rotated(SHIFT, cache.k_cache, cache.v_cache, [[-7, 0], [0, 5]])
    assert_array_equal(cache.v_cache, normal(2, 2, 1, 16))
