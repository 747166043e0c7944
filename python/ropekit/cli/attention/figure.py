"""Draws a study: the rotations side by side, each one's mass by layer or head, and the wavelengths in use."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from ropekit.cli.attention.results import Group, Study
from ropekit.cli.output import printable

_MAPS_IN_A_ROW = 4
_AS_TYPED = {"parse_math": False, "usetex": False}


def draw(study: Study, by: str) -> Figure:
    by = "head" if by == "head" else "layer"
    map_rows = -(-len(study.runs) // _MAPS_IN_A_ROW)
    heights = [3.2 + 0.2 * len(study.runs), 3.3 * map_rows, 3.2, *([3.2] if study.kernel_edges else [])]
    figure = Figure(figsize=(10, sum(heights) + 0.6), dpi=100, layout="constrained")
    figure.suptitle(textwrap.fill(printable(study.subject), 100), **_AS_TYPED)
    figure.supxlabel(textwrap.fill(study.method, 150), fontsize="small", color="0.3")
    top, middle, bottom, *more = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights).flat
    _draw_comparison(top, study)
    _draw_maps(middle, study, by, map_rows)
    _draw_pairs(bottom, study, by)
    for part in more:
        _draw_kernels(part, study, by)
    return figure


def _draw_comparison(part: SubFigure, study: Study) -> None:
    bars, sinks = part.subplots(1, 2, width_ratios=(3, 2))
    width, labels = 0.8 / len(study.runs), []
    for i, run in enumerate(study.runs):
        (whole,), layers = run.groups("model"), run.groups("layer")
        places = np.arange(len(study.edges) + 1) + (i + 0.5) * width - 0.4
        bars.bar(places, _percents(whole), width, color=f"C{i}")
        numbers, shares = [group.place["layer"] for group in layers], [100 * group.sink for group in layers]
        # A line across layers that were not measured would suggest values for them.
        gaps = np.flatnonzero(np.diff(numbers) > 1) + 1
        points = np.insert(np.array([numbers, shares]), gaps, np.nan, axis=1)
        sinks.plot(*points, color=f"C{i}", marker=".", linewidth=1.2)
        perplexity = "" if run.perplexity is None else f": perplexity {run.perplexity:,.2f}"
        labels.append(textwrap.fill(printable(run.label) + perplexity, 110))
    bars.set(title="a. Attention by distance", ylabel="% of attention")
    _label_buckets(bars, study, upright=len(study.edges) <= 7)
    sinks.set(title="b. The sink's share", xlabel="layer", ylabel="% of attention", ylim=(0, None))
    sinks.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    columns = 3 if max(map(len, labels)) <= 38 else 1
    legend = part.legend(bars.containers, labels, loc="outside lower center", ncols=columns, frameon=False)
    for entry in legend.get_texts():
        entry.set(**_AS_TYPED)


def _draw_maps(part: SubFigure, study: Study, by: str, rows: int) -> None:
    grid = part.subplots(rows, -(-len(study.runs) // rows), sharey=True, squeeze=False)
    part.suptitle(f"c. Attention by {by} and distance")
    colors = ScalarMappable(PowerNorm(0.5, 0, 100), "viridis")
    for axes, run in zip(grid.flat, study.runs, strict=False):
        groups = run.groups(by)
        values = [_percents(group) for group in groups]
        axes.imshow(values, colors.cmap, colors.norm, aspect="auto", origin="lower", interpolation="nearest")
        axes.set_title(textwrap.fill(printable(run.label), 110 // grid.shape[1]), size="medium", **_AS_TYPED)
        _label_buckets(axes, study, upright=grid.size == 1 and len(study.edges) <= 10)
        _label_layers(axes, groups)
    for axes in grid.flat[len(study.runs) :]:
        axes.remove()
    shown = list(grid.flat[: len(study.runs)])
    part.colorbar(colors, ax=shown, label="% of attention", ticks=[0, 1, 5, 10, 25, 50, 100])


def _draw_pairs(part: SubFigure, study: Study, by: str) -> None:
    """Each row has its own cells, since layers may rotate differently."""
    groups = study.runs[0].groups(by)
    rows = [[pair for pair in group.pairs() if np.isfinite(pair.wavelength)] for group in groups]
    shares = [max(pair.q_share, pair.k_share) for pairs in rows for pair in pairs]
    colors = ScalarMappable(PowerNorm(0.5, 0, 100 * max(shares, default=1)), "magma")
    panels = part.subplots(1, 2, sharex=True, sharey=True)
    for axes, letter, name in zip(panels, "de", "qk", strict=True):
        for row, pairs in enumerate(rows):
            if pairs:
                values = [[100 * getattr(pair, f"{name}_share") for pair in pairs]]
                sides = _cell_sides([pair.wavelength for pair in pairs]), [row - 0.5, row + 0.5]
                axes.pcolormesh(*sides, values, cmap=colors.cmap, norm=colors.norm, rasterized=True)
        axes.axvline(study.tokens, color="c", linestyle="--", linewidth=1)
        axes.set(title=f"{letter}. Weight of {name} in each pair, as trained", xscale="log", facecolor="0.9")
        axes.set(xlabel="wavelength (dashed: the text's length)", ylim=(-0.5, len(rows) - 0.5))
        _label_layers(axes, groups)
    part.colorbar(colors, ax=panels, label="% of squared length")


def _draw_kernels(part: SubFigure, study: Study, by: str) -> None:
    """A softmax ignores a head's offset, so each curve starts from zero."""
    axes = part.subplots()
    for i, run in enumerate(study.runs):
        for groups, width, alpha in ((run.groups(by), 0.6, 0.3), (run.groups("model"), 2.2, 1)):
            logits = np.array([group.kernel for group in groups])
            axes.plot((logits - logits[:, :1]).T, color=f"C{i}", linewidth=width, alpha=alpha)
    axes.set_xticks(range(len(study.kernel_buckets)), study.kernel_buckets, fontsize="small", rotation=20)
    axes.set(title=f"f. The logit of mean q and k, for each {by} and for all (thick)")
    axes.set(xlabel="distance", ylabel="change from the first bucket")


def _cell_sides(wavelengths: Sequence[float]) -> list[float]:
    logs = np.log(wavelengths)
    step = np.ptp(logs) / max(len(logs) - 1, 1) or 1
    return list(np.exp([logs[0] - step / 2, *((logs[:-1] + logs[1:]) / 2), logs[-1] + step / 2]))


def _percents(group: Group) -> list[float]:
    return [100 * share for share in (group.sink, *group.mass)]


def _label_buckets(axes: Axes, study: Study, upright: bool) -> None:
    names = ["sink", *study.buckets]
    places = range(0, len(names), -(-len(names) // 16))
    style: dict[str, Any] = {} if upright else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(places, [names[place] for place in places], fontsize="small", **style)
    axes.set_xlabel("distance")


def _label_layers(axes: Axes, groups: Sequence[Group]) -> None:
    """Marks the first row of some layers, or each head if there are few."""
    if len(groups) <= 16:
        ticks = [(row, ".".join(map(str, group.place.values()))) for row, group in enumerate(groups)]
    else:
        firsts = {group.place["layer"]: row for row, group in reversed(list(enumerate(groups)))}
        ticks = [(row, str(layer)) for layer, row in sorted(firsts.items())][:: -(-len(firsts) // 8)]
    axes.set_yticks([row for row, _ in ticks], [name for _, name in ticks])
    if (spec := axes.get_subplotspec()) is not None and spec.is_first_col():
        with_heads = "layer.head" if len(groups) <= 16 else "layer (a row for each head)"
        axes.set_ylabel(with_heads if "head" in groups[0].place else "layer")
