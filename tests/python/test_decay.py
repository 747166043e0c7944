import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foreign import Foreign
from formulas import normal, rotated
from ropekit import Rope, smallest_theta

ROPE = Rope(16, pairing="split_half")
# For all-ones content, S = scale * 2 * pairs.
ONES_BOUND = 1e-6 * 4


def ones_scores(distances, rope=ROPE):
    return 2 * np.cos(np.outer(distances, rope.inv_freq)).sum(1) / rope.head_dim**0.5


def test_default_content_is_all_ones():
    scores = ROPE.scores(50, 30, causal=True)
    assert scores.dtype == np.float32
    assert_allclose(scores[:31], ones_scores(30 - np.arange(31)), 0, ONES_BOUND)
    assert_array_equal(scores[31:], -np.inf)


def test_the_reference_scores_in_float64():
    assert_allclose(ROPE.scores(9, 0, backend="reference"), ones_scores(np.arange(9)), 0, 1e-14)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize("cached", [False, True])
def test_real_content_gives_a_row_for_each_query_head(cached, wrap):
    q, k = normal(4, 16), normal(20, 2, 16, seed=1)
    keys = rotated(ROPE, k, np.arange(20))
    expected = 0.5 * np.einsum("hd,nhd->hn", rotated(ROPE, q, 7), keys.repeat(2, 1))
    given_k = keys.astype(np.float32) if cached else k
    magnitude = 0.5 * np.einsum(
        "hp,nhp->hn", np.hypot(*np.split(q, 2, -1)), np.hypot(*np.split(k, 2, -1)).repeat(2, 1)
    )
    scores = ROPE.scores(20, 7, wrap(q), wrap(given_k), rotated=cached, scale=0.5)
    assert (abs(scores - expected) <= 1e-6 * magnitude).all()
    assert_allclose(
        ROPE.buckets(20, 7, 99, wrap(q), wrap(given_k), False, cached, 0.5).mean[:, 0],
        expected.mean(1),
        0,
        2e-6 * magnitude.max(),
    )


@given(st.integers(1, 300), st.integers(0, 400), st.integers(1, 64), st.booleans())
def test_buckets_summarise_the_visible_scores(num_keys, query, size, causal):
    distances = abs(np.arange(min(num_keys, query + 1) if causal else num_keys) - query)
    buckets = ROPE.buckets(num_keys, query, size, causal=causal)
    assert_array_equal(buckets.count, np.bincount(distances // size))
    assert_array_equal(buckets.start, size * np.arange(len(buckets.count)))
    for index in range(len(buckets.count)):
        s = ones_scores(distances[distances // size == index])
        expected = (
            [s.mean(), abs(s).mean(), np.sqrt((s * s).mean()), abs(s).max()] if len(s) else [np.nan] * 4
        )
        actual = [x[index] for x in (buckets.mean, buckets.mean_abs, buckets.rms, buckets.max_abs)]
        assert_allclose(actual, expected, 0, 2 * ONES_BOUND)


def test_first_negative_is_none_below_its_distance():
    rope = Rope(128, pairing="interleaved")
    distance = int(np.argmax(ones_scores(np.arange(4096), rope) < 0))
    assert distance > 0
    assert rope.first_negative(distance + 1) == distance
    assert rope.first_negative(distance) is None


def test_the_decay_bound_is_the_mean_length_of_the_partial_sums():
    sums = np.exp(1j * np.outer([0, 5, 900], ROPE.inv_freq)).cumsum(1)
    assert_allclose(ROPE.decay_bound(np.array([0, 5, 900])), abs(sums).mean(1), 1e-6)


def test_smallest_theta_is_the_first_on_its_grid_that_passes():
    tried = []
    found = smallest_theta(1000, 64, steps_per_decade=10, progress=lambda theta, *_: tried.append(theta))
    passes = [
        (ones_scores(np.arange(1000), Rope(64, pairing="split_half", theta=t)) >= 0).all() for t in tried
    ]
    assert_allclose(tried, 100 * 10 ** (np.arange(len(tried)) / 10))
    assert (found, passes) == (tried[-1], [False] * (len(tried) - 1) + [True])
    assert smallest_theta(1000, 64, steps_per_decade=10, highest=found * 0.9) is None


def test_what_progress_raises_ends_the_search():
    def interrupt(theta, trial, trials):
        raise KeyboardInterrupt(trial)

    with pytest.raises(KeyboardInterrupt, match="0"):
        smallest_theta(2**30, 128, progress=interrupt)


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (ValueError, "num_keys", -1),
        (ValueError, "num_keys", 2**40),
        (ValueError, "bucket_size", 0),
        (ValueError, "scale", 0),
        (ValueError, "q", normal(15)),
        (TypeError, "q", [1.0] * 16),
        (TypeError, "num_keys", 1e3),
        (TypeError, "causal", None),
    ],
)
def test_a_bad_request_is_refused_by_name(error, name, value):
    with pytest.raises(error, match=rf"\b{name}\b"):
        ROPE.buckets(**{"num_keys": 8, "query_position": 0, "bucket_size": 2, name: value})
