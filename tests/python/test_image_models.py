"""What image and video models need of `apply`: their positions, tables, norms and outputs."""

import pickle

import numpy as np
import pytest

import ropekit
from formulas import assert_rotated, normal, rms_normed, rotated
from ropekit import LayerNorm, PagedCache, RmsNorm, Rope

ROPE = Rope.axial([4, 6, 6], pairing="interleaved")
IDS = np.random.default_rng(0).integers(0, 64, (3, 2, 5))
Q, K = normal(2, 5, 4, 16), normal(2, 5, 4, 16, seed=1)
each_backend = pytest.mark.parametrize("backend", [name for name in ropekit.backends() if name != "cuda"])


def assert_within_norm_bound(got, want):
    assert (abs(got - want) <= 4e-6 * abs(want).max(-1, keepdims=True)).all()


@each_backend
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fractional_positions(dtype, backend):
    ids = (IDS * 1000.37 - 9000).astype(dtype)
    assert_rotated(ROPE, ROPE.apply(Q, None, ids, backend=backend)[0], Q, ids)
    whole, integer = (ROPE.apply(Q, None, x, backend=backend)[0] for x in (IDS.astype(dtype), IDS))
    assert np.array_equal(whole, integer)


@each_backend
@pytest.mark.parametrize("heads", [(), (4,)])
def test_a_table_of_two_strided_arrays(heads, backend):
    angles = normal(7, *heads, 8, seed=2)
    cos, sin = (np.repeat(f(angles), 2, axis=-1)[..., ::2] for f in (np.cos, np.sin))
    rows = IDS[0] % 7
    want = Q.view(np.complex64).astype(complex) * (cos + 1j * sin)[rows].reshape(2, 5, -1, 8)
    got, _ = Rope(16, pairing="interleaved").apply(Q, None, rows, table=(cos, sin), backend=backend)
    assert (abs(got.view(np.complex64) - want) <= 1e-6 * abs(want)).all()


@each_backend
def test_a_norm_across_heads_and_a_layer_norm(backend):
    weight, bias, k = normal(64, seed=2), normal(16, seed=3), K + 100
    norms = {"q_norm": RmsNorm(weight, across_heads=True), "k_norm": LayerNorm(weight[:16], bias, 1e-5)}
    got = ROPE.apply(Q, k, IDS, **norms, backend=backend)
    centered = k - k.mean(-1, np.float64, keepdims=True)
    assert_within_norm_bound(
        got[0], rotated(ROPE, rms_normed(Q.reshape(2, 5, 64), weight, 1e-6).reshape(Q.shape), IDS)
    )
    assert_within_norm_bound(got[1], rotated(ROPE, rms_normed(centered, weight[:16], 1e-5) + bias, IDS))

    in_place = Q.copy(), k.copy()
    ROPE.apply_(*in_place, IDS, **norms, backend=backend)
    assert np.array_equal(in_place, got)
    cache = PagedCache(np.zeros_like(K), None)
    ROPE.apply_and_cache_(Q.copy(), k, None, IDS, cache=cache, slots=np.arange(10), **norms, backend=backend)
    assert np.array_equal(cache.k_cache, got[1])


def assert_norm_keeps_its_bound(x, norm, backend):
    rope, x = Rope(x.shape[-1], pairing="split_half", rotary_dim=16), x[:, None].astype(np.float32)
    want, _ = rope.apply(x.astype(np.float64), None, 7, q_norm=norm, backend="reference")
    assert_within_norm_bound(rope.apply(x, None, 7, q_norm=norm, backend=backend)[0], want)


@each_backend
@pytest.mark.parametrize("norm", [RmsNorm(None), RmsNorm(None, after_rotation=True), LayerNorm(None, None)])
def test_a_norm_counts_the_small_channels_beside_an_outlier(norm, backend):
    x = np.linspace(1e-4, 4e-4, 300)[:, None] * np.ones(4090)
    x[:, 0] = 1
    assert_norm_keeps_its_bound(1024 * x, norm, backend)


@each_backend
def test_a_layer_norm_finds_a_spread_that_is_tiny_beside_its_mean(backend):
    assert_norm_keeps_its_bound((normal(4, 128) + 1e4) * 1e-28, LayerNorm(None, None), backend)
    x = np.linspace(1e6, 2e6, 20)[:, None] + (np.arange(4090) == 3)
    assert_norm_keeps_its_bound(x, LayerNorm(None, None), backend)


@each_backend
@pytest.mark.parametrize(("size", "gain"), [(1e16, 1e25), (1e-15, 1e-28)])
def test_a_value_times_its_gain_need_not_fit_float32(size, gain, backend):
    weight = np.full(128, gain, np.float32)
    for norm in (RmsNorm(weight, 0), RmsNorm(weight, 0, across_heads=True), LayerNorm(weight, None, 0)):
        assert_norm_keeps_its_bound(size * normal(4, 128), norm, backend)


def test_outputs_may_be_parts_of_a_joint_buffer():
    joint = np.zeros((2, 8, 4, 16), np.float32)
    part, want = joint[:, 3:], ROPE.apply(Q, K, IDS)
    got = ROPE.apply(Q, K, IDS, out=(part, None))
    assert got[0] is part
    assert np.array_equal(got, want)
    assert not joint[:, :3].any()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"k_norm": RmsNorm(normal(16), across_heads=True)},
            ValueError,
            r"k_norm\.weight.*heads \* head_dim",
        ),
        ({"k_norm": LayerNorm(None, normal(15))}, ValueError, r"k_norm\.bias"),
        ({"k_norm": "layer"}, TypeError, "an RmsNorm or a LayerNorm"),
        ({"table": (normal(4, 8), normal(4, 8))}, ValueError, "table"),
        ({"table": (normal(5, 8),)}, ValueError, r"must be \(cos, sin\)"),
        ({"table": (None, None)}, TypeError, r"must be \(cos, sin\)"),
        ({"positions": np.array([0, 1, 2, 3, np.nan])}, ValueError, "token 4 has position nan"),
        ({"positions": np.arange(5.0), "table": (normal(5, 8),) * 2}, TypeError, "need i32 or i64"),
        ({"out": Q}, TypeError, "out is of type ndarray"),
        ({"out_scale": (None, np.ones(1, np.float32))}, ValueError, "only an FP8 k_out"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(arguments, error, message):
    out = np.zeros((2, *Q.shape), np.float32)
    with pytest.raises(error, match=message):
        ROPE.apply(Q, K, **{"out": tuple(out)} | arguments)
    assert not out.any()


def test_pickles_from_before_the_newer_fields_still_work():
    norm, cache = RmsNorm(None), PagedCache(np.zeros_like(K), None)
    del vars(norm)["across_heads"], vars(cache)["k_token_scales"], vars(cache)["v_token_scales"]
    norm, cache = pickle.loads(pickle.dumps((norm, cache)))
    ROPE.apply_and_cache_(None, K.copy(), None, cache=cache, slots=np.arange(10), k_norm=norm)
    ROPE.shift_(cache, 0)
    assert np.array_equal(cache.k_cache, ROPE.apply(K, q_norm=RmsNorm(None))[0])
