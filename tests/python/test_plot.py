import io

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from configs import YARN
from formulas import normal
from ropekit import Rope, plot

ROPE = Rope(64, pairing="split_half", scaling=YARN)


def test_the_overview_shows_true_cosines_and_scores():
    curves, heat, _, kernel, *_ = plot.overview(ROPE, 40).axes
    cosines = np.cos(np.outer(ROPE.inv_freq, np.arange(40)))
    assert_allclose(heat.images[0].get_array(), cosines, 0, 1e-6)
    assert_allclose([line.get_ydata() for line in curves.lines], cosines[[4, 8, 12, 16]], 0, 1e-6)
    assert_array_equal(kernel.lines[0].get_ydata(), ROPE.scores(40, 0))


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


def test_the_decay_figure_overlays_models_and_adds_the_bound_on_request():
    ropes = {"yarn": ROPE, "plain": Rope(128, pairing="interleaved")}
    assert len(plot.decay(ropes, 64, 8).axes) == 1
    figure = plot.decay(ropes, 64, 8, bound=True)
    for rope, mean, bound in zip(ropes.values(), figure.axes[0].lines, figure.axes[1].lines, strict=True):
        assert_array_equal(mean.get_ydata(), rope.buckets(64, 63, 8).mean_abs)
        assert_array_equal(bound.get_ydata(), rope.decay_bound(range(64)).reshape(8, 8).mean(1))
    assert "all ones; no mask" in figure.get_supxlabel()


def test_the_error_figure_separates_exact_angles_from_float32_ones():
    rounded, exact, _ = plot.angle_error(Rope(128, pairing="split_half"), 2**20).axes[0].lines
    assert exact.get_xdata()[-1] == 2**20
    assert 0 < exact.get_ydata().max() < 1e-6
    assert rounded.get_ydata()[-1] > 1e-2


@pytest.mark.parametrize("text", ["_hidden", "$5 or $6", r"$\broken{$"])
def test_a_label_is_drawn_as_it_is_written(text):
    figures = [
        plot.decay({text: ROPE}, 16),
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
