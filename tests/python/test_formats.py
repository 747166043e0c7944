"""FP8 outputs, caches with a scale for each token and head, and `permute` of any dtype."""

import ml_dtypes
import numpy as np
import pytest

import ropekit
from formulas import normal
from ropekit import PagedCache, Rope

ROPE = Rope(16, pairing="split_half")
Q, K, V = normal(5, 4, 16), normal(5, 2, 16, seed=1), normal(5, 2, 16, seed=2)
SLOTS = np.array([6, -1, 1, 3, 0])
STORED = SLOTS >= 0
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
LIMITS = {np.int8: 127, E4M3: 448}
ONE = np.ones(1, np.float32)
each_backend = pytest.mark.parametrize("backend", [name for name in ropekit.backends() if name != "cuda"])


def fp8(x, dtype):
    limit = float(ml_dtypes.finfo(dtype).max)
    return x.clip(-limit, limit).astype(dtype)


def same_bytes(x, y):
    return x.dtype == y.dtype and x.tobytes() == y.tobytes()


def scaled_cache(dtype):
    rows, scales = np.zeros((2, 2, 4, 2, 16), dtype), np.zeros((2, 2, 4, 2), np.float32)
    return PagedCache(*rows, k_token_scales=scales[0], v_token_scales=scales[1])


def by_slot(array):
    return array.reshape(8, *array.shape[2:])


def assert_quantised(rows, scales, x):
    want = np.maximum(abs(x).max(-1) / LIMITS[rows.dtype.type], 1e-6)
    np.testing.assert_allclose(scales, want, rtol=1e-6)
    assert_nearest(rows, scales, x)


def assert_nearest(rows, scales, x):
    """Each value is the format's nearest to x / scale, unless float32's own error puts it across a tie."""
    assert abs(x / scales[..., None]).max() <= (127.5 if rows.dtype == np.int8 else 464)
    ratio = x / scales[..., None].astype(np.float64)
    nearest = np.rint(ratio) if rows.dtype == np.int8 else fp8(ratio, E4M3).astype(np.float64)
    assert (abs(rows.astype(np.float64) - ratio) <= abs(nearest - ratio) + 1e-4).all()


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_fp8_outputs_are_scaled_rounded_once_and_saturated(dtype):
    scales = np.float32([0.5, 4, 2.0**-20, 2.0**12])  # The last two saturate, and give subnormals.
    out = np.zeros(Q.shape, dtype), np.zeros(K.shape, dtype)
    ROPE.apply(Q, K, 7, out=out, out_scale=(scales, None))
    q, k = ROPE.apply(Q, K, 7)
    assert same_bytes(out[0], fp8(q / scales[:, None], dtype))
    assert same_bytes(out[1], fp8(k, dtype))


def test_q_is_only_read_when_it_has_an_output_beside_a_latent_cache():
    rope, q, latent = Rope(16, pairing="interleaved"), Q.copy(), normal(5, 1, 32)
    q.flags.writeable = False
    rows, q_out = np.zeros((2, 4, 1, 48), E4M3), np.zeros(Q.shape, E4M3)
    cache = PagedCache(rows[..., 32:], rows[..., :32], ONE, ONE)
    rope.apply_and_cache_(
        q, K[:, :1].copy(), latent, 7, cache=cache, slots=SLOTS, q_out=q_out, q_scale=ONE / 4
    )
    want_q, want_k = rope.apply(Q, K[:, :1], 7)
    assert same_bytes(q_out, fp8(4 * want_q, E4M3))
    assert same_bytes(by_slot(rows)[SLOTS[STORED]], fp8(np.concatenate([latent, want_k], -1)[STORED], E4M3))


@each_backend
@pytest.mark.parametrize("dtype", LIMITS)
def test_token_scales_are_written_and_padding_writes_nothing(dtype, backend):
    cache, k = scaled_cache(dtype), K.copy()
    ROPE.apply_and_cache_(None, k, V, 7, cache=cache, slots=SLOTS, backend=backend)
    for rows, scales, x in (
        (cache.k_cache, cache.k_token_scales, k),
        (cache.v_cache, cache.v_token_scales, V),
    ):
        assert_quantised(by_slot(rows)[SLOTS[STORED]], by_slot(scales)[SLOTS[STORED]], x[STORED])
        assert not by_slot(scales)[[2, 4, 5, 7]].any()
        assert not by_slot(rows)[[2, 4, 5, 7]].view(np.uint8).any()


@pytest.mark.parametrize("dtype", LIMITS)
def test_a_head_of_zeros_and_one_that_is_not_finite(dtype):
    cache, v = scaled_cache(dtype), V.copy()
    v[0, 0], v[0, 1, 3], v[1, 0, 5] = 0, np.nan, np.inf
    ROPE.apply_and_cache_(None, K.copy(), v, cache=cache, slots=np.arange(5))
    np.testing.assert_array_equal(cache.v_token_scales.ravel()[:3], np.float32([1e-6, np.nan, np.nan]))
    assert not cache.v_cache.reshape(-1, 16)[:3].astype(np.float32).any()


@each_backend
@pytest.mark.parametrize("dtype", LIMITS)
def test_a_shift_rounds_the_moved_keys_again(dtype, backend):
    cache = scaled_cache(dtype)
    ROPE.apply_and_cache_(None, K.copy(), V, 7, cache=cache, slots=np.arange(5))
    rows, scales = by_slot(cache.k_cache), by_slot(cache.k_token_scales)
    before, keys = rows.copy(), rows[:3].astype(np.float32) * scales[:3, :, None]
    ROPE.shift_(cache, -5, np.arange(3), backend=backend)
    ROPE.shift_(keys, -5)
    assert_nearest(rows[:3], abs(keys).max(-1) / LIMITS[dtype], keys)
    lengths = np.linalg.norm(rows[:3].astype(np.float64), axis=-1) * scales[:3]
    np.testing.assert_allclose(lengths, np.linalg.norm(keys, axis=-1), rtol=1e-5)
    assert same_bytes(rows[3:], before[3:])


@pytest.mark.parametrize("deltas", [[-1], [-512], -np.random.default_rng(0).integers(1, 513, 4096)])
@pytest.mark.parametrize("dtype", LIMITS)
def test_thousands_of_shifts_keep_the_length_of_each_key(dtype, deltas):
    rope = Rope(128, pairing="split_half", theta=5e5)
    rows, scales = np.zeros((1, 16, 4, 128), dtype), np.zeros((1, 16, 4), np.float32)
    cache = PagedCache(rows, None, k_token_scales=scales)
    rope.apply_and_cache_(None, normal(16, 4, 128), None, 10**7, cache=cache, slots=np.arange(16))
    before = np.linalg.norm(rows.astype(np.float64), axis=-1) * scales
    for delta in np.resize(deltas, 4096):
        rope.shift_(cache, delta)
    np.testing.assert_allclose(np.linalg.norm(rows.astype(np.float64), axis=-1) * scales, before, rtol=0.01)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"v_token_scales": np.zeros((2, 4, 3), np.float32)},
            ValueError,
            r"v_token_scales.*block_size, heads",
        ),
        ({"v_token_scales": np.zeros((2, 4, 2), np.float16)}, TypeError, "v_token_scales"),
        ({"k_scale": ONE}, ValueError, "k_scale"),
        ({"v_token_scales": None}, (TypeError, ValueError), "scale"),
    ],
)
def test_bad_scales_are_named_and_nothing_is_written(changes, error, message):
    cache, k = PagedCache(**vars(scaled_cache(E4M3)) | changes), K.copy()
    with pytest.raises(error, match=message):
        ROPE.apply_and_cache_(None, k, V, 7, cache=cache, slots=SLOTS)
    assert same_bytes(k, K)
    assert not cache.k_cache.view(np.uint8).any()
    assert not cache.k_token_scales.any()


def test_a_shift_refuses_both_kinds_of_scale():
    with pytest.raises(ValueError, match="both k_scale and k_token_scales"):
        ROPE.shift_(PagedCache(**vars(scaled_cache(E4M3)) | {"k_scale": ONE}), 1)


@pytest.mark.parametrize(
    "dtype",
    [
        bool,
        np.int8,
        np.uint8,
        np.int16,
        np.uint32,
        np.uint64,
        np.float64,
        np.complex64,
        ml_dtypes.int4,
        ml_dtypes.float8_e4m3fnuz,
        ml_dtypes.bfloat16,
    ],
)
def test_permute_moves_elements_of_any_dtype(dtype):
    weight = (np.arange(24).reshape(8, 3) % 7).astype(dtype)
    got = Rope(4, pairing="interleaved").permute(weight, "split_half", axis=0)
    assert same_bytes(got, weight[[0, 2, 1, 3, 4, 6, 5, 7]])


@pytest.mark.parametrize(("dtype", "message"), [(np.complex128, "1, 2, 4 or 8 bytes"), (object, "DLPack")])
def test_permute_refuses_what_it_cannot_move(dtype, message):
    with pytest.raises(TypeError, match=message):
        ROPE.permute(np.zeros(16, dtype), "interleaved")
