"""Draws a study of context: the cost on short text, loss by position and retrieval by distance."""

import textwrap

from matplotlib import colormaps
from matplotlib.figure import Figure

from ropekit.cli.context.results import Study
from ropekit.cli.output import printable

_AS_TYPED = {"parse_math": False, "usetex": False}


def draw(study: Study) -> Figure:
    kinds = [False, True] if study.is_dense else [False]
    height = max(3.6 * len(kinds), 0.25 * len(study.candidates)) + 1
    figure = Figure(figsize=(12, height), dpi=100, layout="constrained")
    choice = study.choice
    verdict = "none holds up" if choice is None else f"{choice.label} is recommended"
    title = f"{study.model} at {study.length:,} tokens: {verdict}"
    figure.suptitle(textwrap.fill(printable(title), 120), **_AS_TYPED)
    figure.supxlabel(
        f"The dashed curve is the model as trained, at {study.trained_length:,} tokens. A probe has gaps in "
        "its positions, so its loss is not that of a full text.",
        fontsize="small",
        color="0.3",
    )
    grid = figure.add_gridspec(len(kinds), 3, width_ratios=(2, 3, 3))
    palette = colormaps["tab20"]
    colors = ["black" if x is choice else palette(i % palette.N) for i, x in enumerate(study.candidates)]

    bars, rows = figure.add_subplot(grid[:, 0]), range(len(study.candidates))
    bars.barh(rows, [100 * study.short_cost(x) for x in study.candidates], color=colors)
    bars.set_yticks(rows, [textwrap.fill(printable(x.label), 30) for x in study.candidates], **_AS_TYPED)
    bars.set(title="Cost on short text", xlabel="% more perplexity", xscale="symlog")
    bars.invert_yaxis()

    for row, dense in enumerate(kinds):
        loss, copied = (figure.add_subplot(grid[row, column]) for column in (1, 2))
        for candidate, color in zip([study.reference, *study.candidates], ["0.4", *colors], strict=True):
            if scores := candidate.dense if dense else candidate.probe:
                line, width = (
                    ".--" if candidate is study.reference else ".-",
                    2.5 if candidate is choice else 1.2,
                )
                loss.plot(scores.ends, scores.loss, line, color=color, linewidth=width)
                copied.plot(
                    scores.distances, [100 * x for x in scores.copied], line, color=color, linewidth=width
                )
        name = "Dense" if dense else "Probe"
        loss.set(title=f"{name}: loss by position", xlabel="position", ylabel="nats for each token")
        copied.set(
            title=f"{name}: retrieval by distance", xlabel="distance", ylabel="% copied", ylim=(-3, 103)
        )
    return figure
