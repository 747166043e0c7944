import io
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from configs import LONGROPE, YARN
from formulas import normal
from ropekit import Rope, plot

ROPE = Rope(64, pairing="split_half", scaling=YARN)


def test_the_overview_shows_true_cosines_and_scores():
    curves, heat, _, kernel, *_ = plot.overview(ROPE, 40).axes
    cosines = np.cos(np.outer(ROPE.inv_freq, np.arange(40)))
    assert_allclose(heat.images[0].get_array(), cosines, 0, 1e-6)
    assert_allclose([line.get_ydata() for line in curves.lines], cosines[[4, 8, 12, 16]], 0, 1e-6)
    assert_array_equal(kernel.lines[0].get_ydata(), ROPE.scores(40, 0))


def test_the_overview_shows_random_scores_and_the_extreme_pairs_that_turn():
    rope = Rope(8, pairing="interleaved", inv_freq=[0.1, 0.7, 0.001, 0])
    *_, random, both, slowest, _ = plot.overview(rope, 2000).axes
    independent, fixed = (line.get_ydata() for line in random.lines)
    assert np.corrcoef(fixed[1:], fixed[:-1])[0, 1] > 0.7
    assert abs(np.corrcoef(independent[1:], independent[:-1])[0, 1]) < 0.1
    for line, frequency in zip([*both.lines, *slowest.lines], [0.7, 0.001, 0.001], strict=True):
        assert_allclose(line.get_ydata(), np.cos(frequency * line.get_xdata()), 0, 1e-6)
    assert slowest.lines[0].get_xdata()[-1] == 6283


def test_the_overview_draws_a_single_pair_that_stands_still():
    figure = plot.overview(Rope(2, pairing="interleaved", inv_freq=[0]), 1)
    figure.draw_without_rendering()
    assert figure.axes[1].images[0].get_array().tolist() == [[1]]


def test_the_score_figure_marks_the_query_and_states_content_and_mask():
    content = {"q": normal(64), "k": normal(64, seed=1), "causal": True}
    figure = plot.scores(ROPE, 50, 20, **content)
    curve, _, query = figure.axes[0].lines
    assert_array_equal(curve.get_ydata(), ROPE.scores(50, 20, **content))
    assert list(query.get_xdata()) == [20, 20]
    assert "the given q and k; causal mask" in figure.get_supxlabel()


def test_the_score_figure_overlays_rotations_in_a_colour_each():
    ropes = {"yarn": ROPE, "plain": Rope(64, pairing="interleaved", theta=100)}
    content = {"q": normal(2, 64), "k": normal(50, 1, 64, seed=1)}
    [axes] = plot.scores(ropes, 50, 20, **content).axes
    curves, legend = axes.lines[:4], axes.get_legend()
    expected = np.concatenate([rope.scores(50, 20, **content) for rope in ropes.values()])
    assert_array_equal([curve.get_ydata() for curve in curves], expected)
    assert [curve.get_color() for curve in curves] == ["C0", "C0", "C1", "C1"]
    assert [line.get_color() for line in legend.get_lines()[:2]] == ["C0", "C1"]
    assert [text.get_text() for text in legend.get_texts()] == ["yarn", "plain", "query at 20"]


@pytest.mark.parametrize("draw", [plot.scores, plot.decay])
def test_rotations_to_overlay_must_be_ropes_by_label(draw):
    with pytest.raises(ValueError, match="is empty"):
        draw({})
    for wrong in ([ROPE], {"theta": 1e4}):
        with pytest.raises(TypeError, match="a Rope"):
            draw(wrong)


def test_one_content_scores_differently_in_the_two_pairings_until_it_is_permuted():
    halves, neighbours = (Rope(64, pairing=name) for name in ("split_half", "interleaved"))
    q, k = normal(64), normal(64, seed=1)
    scores = halves.scores(50, 20, q, k)
    assert abs(neighbours.scores(50, 20, q, k) - scores).max() > 0.5
    permuted = halves.permute(np.stack([q, k]), "interleaved")
    assert_allclose(neighbours.scores(50, 20, *permuted), scores, 0, 1e-5)


def test_the_decay_figure_overlays_models_and_adds_the_bound_on_request():
    ropes = {"yarn": ROPE, "plain": Rope(128, pairing="interleaved")}
    assert len(plot.decay(ropes, 64, 8).axes) == 1
    figure = plot.decay(ropes, 64, 8, bound=True)
    for rope, mean, bound in zip(ropes.values(), figure.axes[0].lines, figure.axes[1].lines, strict=True):
        assert_array_equal(mean.get_ydata(), rope.buckets(64, 63, 8).mean_abs)
        assert_array_equal(bound.get_ydata(), rope.decay_bound(range(64)).reshape(8, 8).mean(1))
    assert "all ones; no mask" in figure.get_supxlabel()


def test_the_decay_figure_draws_the_signed_mean_of_real_content():
    content = {"q": abs(normal(2, 64)), "k": -abs(normal(16, 1, 64, seed=1))}
    buckets = ROPE.buckets(16, 15, 4, **content)
    figure = plot.decay(ROPE, 16, 4, **content)
    assert_allclose(figure.axes[0].lines[0].get_ydata(), buckets.mean.mean(0), 1e-6)
    assert figure.axes[0].get_ylim()[0] < buckets.mean.mean(0).min() < 0
    assert "ropekit attention" in figure.get_supxlabel()
    absolute = plot.decay(ROPE, 16, 4, statistic="mean_abs", **content)
    assert_allclose(absolute.axes[0].lines[0].get_ydata(), buckets.mean_abs.mean(0), 1e-6)
    with pytest.raises(ValueError, match="statistic is 'count'"):
        plot.decay(ROPE, 16, statistic="count")


def test_a_legend_lies_outside_the_curves_and_inside_the_figure():
    many = {f"{'a long name ' * words}{words}": ROPE for words in range(12)}
    for figure in (plot.scores(ROPE, 64, 2, causal=True), plot.scores(many, 64), plot.decay(many, 64)):
        figure.draw_without_rendering()
        legend = figure.axes[0].get_legend().get_window_extent()
        assert not legend.overlaps(figure.axes[0].get_window_extent())
        assert all(figure.bbox.contains(*corner) for corner in legend.corners())


@pytest.mark.parametrize("draw", [plot.overview, plot.scores, plot.decay])
def test_a_rotation_for_a_shorter_sequence_is_not_drawn(draw):
    short = Rope.from_config(LONGROPE)
    draw(short, 4096)
    with pytest.raises(ValueError, match="only up to a length of 4096"):
        draw(short, 4097)


def test_the_error_figure_separates_exact_angles_from_float32_ones():
    rounded, exact, _ = plot.angle_error(Rope(128, pairing="split_half"), 2**20).axes[0].lines
    assert exact.get_xdata()[-1] == 2**20
    assert 0 < exact.get_ydata().max() < 1e-6
    assert rounded.get_ydata()[-1] > 1e-2


@pytest.mark.parametrize("text", ["_hidden", "$5 or $6", r"$\broken{$"])
def test_a_label_is_drawn_as_it_is_written(text):
    figures = [
        plot.decay({text: ROPE}, 16),
        plot.scores({text: ROPE, "other": ROPE}, 16),
        plot.scores(ROPE, 16, label=text),
        plot.scores(ROPE, 16, content=text),
    ]
    for figure in figures:
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(svg := io.StringIO(), format="svg")
        assert text in svg.getvalue()


def test_a_figure_too_large_to_read_is_refused():
    with pytest.raises(ValueError, match="positions is 1000000"):
        plot.overview(ROPE, 10**6)


def test_a_heads_kernel_scores_its_mean_q_and_the_mean_k_that_it_reads():
    q, k = np.random.default_rng(0).standard_normal((2, 9, 4, 64), np.float32)
    layer = SimpleNamespace(q=q, k=k[:, :2], rope=ROPE, scale=0.3, window=None, index=5)
    ropes = {"own": ROPE, "other": Rope(64, pairing="split_half", theta=50)}
    lines = plot.head_kernel(layer, 2, ropes, 4000, 100).axes[0].lines
    for line, rope in zip(lines, ropes.values(), strict=True):
        scores = rope.scores(4000, 3999, q[1:, 2].mean(0), k[1:, 1].mean(0), scale=0.3)
        assert_allclose(line.get_ydata(), scores[::-1].reshape(40, 100).mean(1), 0, 1e-5)
    layer.window = 20
    assert plot.head_kernel(layer, 0).axes[0].lines[0].get_xdata()[-1] == 19
    with pytest.raises(ValueError, match="head is 4"):
        plot.head_kernel(layer, 4)
    with pytest.raises(ValueError, match="pairing interleaved, but the layer's has split_half"):
        plot.head_kernel(layer, 0, Rope(64, pairing="interleaved"))
