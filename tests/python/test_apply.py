import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ropekit
from configs import YARN
from formulas import assert_rotated, normal, rms_normed, rotated
from ropekit import PagedCache, RmsNorm, Rope

ROPE = Rope(16, pairing="split_half")
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
POSITIONS = st.integers(-(2**31) + 1, 2**31 - 1)


@st.composite
def ropes(draw):
    pairs, before, after = draw(st.integers(1, 48)), draw(st.integers(0, 9)), draw(st.integers(0, 9))
    return Rope(
        before + 2 * pairs + after,
        pairing=draw(st.sampled_from(["interleaved", "split_half"])),
        theta=draw(st.floats(10, 1e8)),
        rotary_dim=2 * pairs,
        rotary_offset=before,
        attention_factor=draw(st.floats(0.5, 2)),
    )


@given(ropes(), st.lists(POSITIONS, max_size=6), st.sampled_from(DTYPES), st.sampled_from(["i4", "i8"]))
def test_any_rope_meets_the_bound_on_views_of_packed_qkv(rope, positions, dtype, index):
    before = normal(len(positions), 5, rope.head_dim, dtype=dtype)
    qkv, ids = before.copy(), np.array(positions, index)
    copies = rope.apply(qkv[:, :3], qkv[:, 3:4], ids)
    assert qkv.tobytes() == before.tobytes()
    rope.apply_(qkv[:, :3], qkv[:, 3:4], ids)
    assert_rotated(rope, qkv[:, :4], before[:, :4], ids)
    assert qkv.tobytes() == np.concatenate([*copies, before[:, 4:]], 1).tobytes()


@given(ropes(), POSITIONS.map(lambda p: p // 2))
def test_every_back_end_and_thread_count_gives_the_same_bits(rope, start):
    x = normal(5, 2, rope.head_dim)
    options = [{"backend": name} for name in ropekit.backends() if name not in ("reference", "cuda")]
    for option in [*options, {"threads": 3}]:
        assert rope.apply(x, None, start, **option)[0].tobytes() == rope.apply(x, None, start)[0].tobytes()


@given(ropes())
def test_the_pairings_agree_under_their_permutation(rope):
    other = "interleaved" if rope.pairing == "split_half" else "split_half"
    shape = {"rotary_dim": rope.rotary_dim, "rotary_offset": rope.rotary_offset}
    twin = Rope(
        rope.head_dim, pairing=other, inv_freq=rope.inv_freq, attention_factor=rope.attention_factor, **shape
    )
    x = normal(3, 2, rope.head_dim)
    assert_array_equal(
        twin.apply(rope.permute(x, other), None, 9)[0], rope.permute(rope.apply(x, None, 9)[0], other)
    )


def test_permute_reorders_a_weights_rows():
    weight = np.arange(8, dtype=np.float32).repeat(3).reshape(8, 3)
    assert Rope(4, pairing="interleaved").permute(weight, "split_half", 0)[:, 0].tolist() == [
        0,
        2,
        1,
        3,
        4,
        6,
        5,
        7,
    ]


@pytest.mark.parametrize(
    ("shape", "arguments", "expected"),
    [
        ((4, 32), {}, [0, 1, 2, 3]),
        ((4, 2, 16), {"positions": np.int64(-2)}, [-2, -1, 0, 1]),
        ((4, 2, 16), {"positions": np.arange(8)[::-2]}, [7, 5, 3, 1]),
        ((4, 2, 16), {"cu_seqlens": np.array([0, 1, 1, 4], "i4")}, [0, 0, 1, 2]),
        (
            (4, 2, 16),
            {"positions": 1, "cu_seqlens": np.array([0, 1, 4]), "offsets": np.array([9, 5])},
            [10, 6, 7, 8],
        ),
        ((2, 2, 2, 16), {"positions": 5}, [5, 6, 5, 6]),
        ((2, 2, 2, 16), {"positions": np.array([8, 3])}, [8, 3, 8, 3]),
        ((2, 2, 2, 16), {"positions": np.array([[8, 3]])}, [8, 3, 8, 3]),
        ((2, 2, 2, 16), {"positions": np.array([[8, 3], [1, 4]])}, [8, 3, 1, 4]),
        ((2, 2, 2, 16), {"offsets": np.array([70, 20])}, [70, 71, 20, 21]),
        ((4, 2, 16), {"positions": 3, "inverse": True}, [-3, -4, -5, -6]),
    ],
)
def test_each_form_of_positions_reaches_its_tokens(shape, arguments, expected):
    x = normal(4, 2, 16)
    q = x.reshape(shape).copy()
    copy, absent = ROPE.apply(q, **arguments)
    ROPE.apply_(q, **arguments)
    assert_rotated(ROPE, q, x, expected)
    assert_array_equal(copy, q, strict=True)
    assert absent is None


def test_mrope_pairs_read_their_own_axis():
    rope = Rope(16, pairing="split_half", pair_axis=ropekit.mrope_pair_axis([2, 3, 3], "blocks"))
    x, ids = normal(2, 3, 1, 16), np.arange(18).reshape(3, 2, 3) ** 2
    assert_rotated(rope, rope.apply(None, x, ids)[1], x, ids)


def test_a_bhsd_array_rotates_through_a_transposed_view():
    x = normal(2, 3, 5, 16)
    k = x.copy()
    ROPE.apply_(None, k.swapaxes(1, 2), 7)
    assert_rotated(ROPE, k.swapaxes(1, 2), x.swapaxes(1, 2), 7 + np.arange(5))


def test_the_reference_takes_float64():
    x = normal(3, 1, 16, dtype=np.float64)
    assert_allclose(
        ROPE.apply(x, None, 1000, backend="reference")[0], rotated(ROPE, x, [1000, 1001, 1002]), 0, 1e-14
    )


def test_a_written_table_stands_in_for_the_angles():
    rope, table = Rope(16, pairing="interleaved", scaling=YARN), np.empty((8, 16), np.float32)
    rope.write_table_(table, start=1000)
    q, ids = normal(3, 2, 16), np.array([7, 0, 2])
    expected, _ = rope.apply(q, None, ids + 1000)
    assert_array_equal(rope.apply(q, None, ids, table=table)[0], expected)
    rope.apply_(q, None, ids, table=table)
    assert_array_equal(q, expected)


@pytest.mark.parametrize("after", [False, True])
def test_each_norm_gets_its_own_settings(after):
    q, k, weight = normal(3, 2, 16), normal(3, 1, 16, seed=1), normal(16, seed=2)
    if after:
        q_expected = rms_normed(rotated(ROPE, q, [4, 5, 6]), 1 + weight, 0.5)
    else:
        q_expected = rotated(ROPE, rms_normed(q, 1 + weight, 0.5), [4, 5, 6])
    k_expected = rotated(ROPE, rms_normed(k, 1, 1e-6), [4, 5, 6])
    ROPE.apply_(
        q, k, 4, q_norm=RmsNorm(weight, 0.5, one_plus_weight=True, after_rotation=after), k_norm=RmsNorm(None)
    )
    for actual, expected in ((q, q_expected), (k, k_expected)):
        assert (abs(actual - expected) <= 4e-6 * abs(expected).max(-1, keepdims=True)).all()


def test_other_threads_run_during_a_call():
    q, inside, seen = normal(4096, 8, 16), threading.Event(), threading.Event()
    watcher = threading.Thread(target=lambda: inside.wait() and seen.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The watcher now runs only if this thread gives up the GIL.
    try:
        watcher.start()
        inside.set()
        calls = 0
        while not seen.is_set() and calls < 10_000:
            ROPE.apply_(q)
            calls += 1
        assert seen.is_set()
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


@pytest.mark.parametrize("method", ["apply_", "apply", "apply_and_cache_", "shift_"])
def test_ids_that_fit_both_the_axes_and_the_batch_are_refused(method):
    def rotated(ids, rope=None, batch=3):
        rope, k = rope or Rope(6, pairing="interleaved", pair_axis=[0, 1, 2]), np.ones((batch, 4, 1, 6), "f4")
        slots = np.arange(batch * 4)
        if method == "apply":
            return rope.apply(None, k, ids)[1]
        if method == "apply_and_cache_":
            rope.apply_and_cache_(None, k, None, ids, cache=PagedCache(k.copy(), None), slots=slots)
        elif method == "shift_":
            rope.shift_(k, ids)
        else:
            rope.apply_(None, k, ids)
        return k

    ids = np.arange(12).reshape(3, 4)
    with pytest.raises(ValueError, match=r"\[axes, 1, seq\] for a row per axis"):
        rotated(ids)
    np.testing.assert_array_equal(rotated(ids[None])[:2], rotated(ids[:2], batch=2))
    np.testing.assert_array_equal(rotated(ids[:, None])[:1], rotated(ids[:, None], batch=1))
    np.testing.assert_array_equal(rotated(np.broadcast_to(ids[1], (3, 4))), rotated(ids[1]))
    rotated(ids, Rope(6, pairing="interleaved"))
