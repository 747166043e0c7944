"""Figures of a rotation and of its position kernel. Each function returns a matplotlib Figure.

pyplot is not used, so nothing needs a display or is kept alive: call `figure.savefig(path)`.
"""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

from ropekit._decay import STATISTICS, shape_of
from ropekit._rope import Rope
from ropekit._scalars import choice, integer, wrong_type

__all__ = ["angle_error", "decay", "head_kernel", "overview", "scores"]

_LOGITS = "Scores are logits, not attention weights or usable context."
_MAX_POINTS = 2**22  # A longer curve takes matplotlib minutes, and shows no more.
_MAX_COLUMNS = 2**14  # This limits the heat map, which is only about 400 pixels wide.
_LINE_LENGTH = 100  # This many characters of a title or a legend fit across a figure.
_STATISTIC_NAMES = {
    "mean": "mean score",
    "mean_abs": "mean |score|",
    "rms": "rms score",
    "max_abs": "max |score|",
}


def overview(rope: Rope, positions: int = 256, *, label: str | None = None) -> Figure:
    """Six panels: four of the pairs' cosines and vectors, and the scores of ones and of random content."""
    _check_rope(rope)
    where = np.arange(_checked_count("positions", positions, _MAX_COLUMNS))
    cos_sin = _cos_sin(rope, where)
    pairs = cos_sin.shape[1]
    shown = sorted({pairs // 8, pairs // 4, 3 * pairs // 8, pairs // 2})
    figure = _figure(
        (10, 10.4),
        label or _describe(rope),
        "Panels d and e show scores, with no mask, and the others angles alone.\n" + _LOGITS,
    )
    grid = figure.add_gridspec(3, 2)
    curves, heat, circle, kernel, random = (figure.add_subplot(grid[cell]) for cell in range(5))
    halves = grid[5].subgridspec(2, 1)
    both, slowest = figure.add_subplot(halves[0]), figure.add_subplot(halves[1])

    for pair in shown:
        curves.plot(where, cos_sin[:, pair].real, label=_pair_label(rope, pair))
    curves.set(title="a. Cosine of a few pairs", xlabel="position", ylabel="cosine", ylim=(-1.55, 1.1))
    curves.set_yticks([-1, -0.5, 0, 0.5, 1])
    curves.legend(loc="lower center", ncols=2, fontsize="small", frameon=False)

    image = heat.imshow(
        cos_sin.real.T, aspect="auto", origin="lower", cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest"
    )
    heat.set(title="b. Cosine of every pair", xlabel="position", ylabel="pair")
    figure.colorbar(image, ax=heat, label="cosine")

    _draw_vectors(circle, rope, shown)

    kernel.plot(where, rope.scores(len(where), 0), linewidth=1)
    kernel.set(title="d. All-ones q and k", xlabel="distance", ylabel="q·k / √head_dim")
    _draw_random_scores(random, rope, len(where))
    _draw_extreme_pairs(both, slowest, rope)
    return figure


def _draw_random_scores(axes: Axes, rope: Rope, distances: int) -> None:
    vectors = np.random.default_rng(0).standard_normal((distances + 1, 1, rope.head_dim), np.float32)
    q, keys = vectors[0], vectors[1:]
    axes.plot(
        rope.scores(distances, 0, q, keys)[0], color="0.7", linewidth=0.7, label="a new k at each distance"
    )
    axes.plot(rope.scores(distances, 0, q[0], keys[0, 0]), linewidth=1, label="one k throughout")
    axes.set(title="e. Standard normal q and k, seed 0", xlabel="distance", ylabel="q·k / √head_dim")
    low, high = axes.get_ylim()
    axes.set_ylim(low - (high - low) / 8, high)
    axes.legend(loc="lower center", ncols=2, fontsize="small", frameon=False)


def _draw_extreme_pairs(both: Axes, alone: Axes, rope: Rope) -> None:
    """Draws the fastest and the slowest pair that turn, and then the slowest over its own period."""
    periods = rope.wavelengths
    fast, slow = periods.argmin(), np.where(np.isfinite(periods), periods, 0).argmax()
    near = _cos_sin(rope, np.arange(33)).real
    for pair, color in ((fast, "C4"), (slow, "C5")):
        both.plot(near[:, pair], ".-", color=color, linewidth=0.8, label=_pair_label(rope, pair))
    both.set(
        title="f. The fastest and the slowest pair", ylabel="cosine", ylim=(-2.3, 1.3), yticks=[-1, 0, 1]
    )
    both.legend(loc="lower center", ncols=2, fontsize="small", frameon=False, borderpad=0, columnspacing=1)
    far = np.linspace(0, np.clip(periods[slow], 32, 2**31 - 1), 257).round().astype(np.int64)
    alone.plot(far, _cos_sin(rope, far)[:, slow].real, color="C5")
    alone.set(xlabel="position", ylabel="cosine", ylim=(-1.3, 1.3))


def _pair_label(rope: Rope, pair: int | np.integer) -> str:
    period = rope.wavelengths[pair]
    return f"pair {pair}: period {period:{',.0f' if 1e3 <= period < 1e6 else '.4g'}}"


def _draw_vectors(axes: Axes, rope: Rope, pairs: list[int]) -> None:
    """Draws the fastest and the slowest of `pairs`, in the colours that the first panel gave them."""
    positions = np.array([0, 2, 4, 8, 16])
    fast, slow = pairs[0], pairs[-1]
    cos_sin = _cos_sin(rope, positions)
    axes.add_patch(Circle((0, 0), 1, fill=False, color="0.7"))
    for pair in {fast, slow}:
        color = f"C{pairs.index(pair)}"
        x, y = cos_sin[:, pair].real, cos_sin[:, pair].imag
        axes.quiver(
            0 * x, 0 * y, x, y, color=color, scale=1, scale_units="xy", width=0.008, label=f"pair {pair}"
        )
        for position, point in zip(positions, cos_sin[:, pair], strict=True):
            if pair == fast or position == positions[-1]:
                axes.text(
                    1.14 * point.real, 1.14 * point.imag, str(position), color=color, ha="center", va="center"
                )
    axes.set(title="c. (1, 0) at positions 0, 2, 4, 8 and 16", xlabel="cosine", ylabel="sine")
    axes.set(xlim=(-1.3, 2.2), ylim=(-1.3, 1.3), aspect="equal")
    axes.legend(loc="lower right", fontsize="small", frameon=False)


def scores(
    rope: Rope | Mapping[str, Rope],
    num_keys: int = 2048,
    query_position: int | None = None,
    *,
    label: str | None = None,
    content: str | None = None,
    **options: Any,
) -> Figure:
    """One query's score against key position, with the query marked; a curve for each query head.

    Args:
        rope: One Rope, or several by their labels. Several are overlaid, each in a colour of its own.
        num_keys: The number of keys.
        query_position: By default the middle key.
        label: The title.
        content: What the caption calls `q` and `k`.
        options: For `Rope.scores`, such as `q`, `k` and `causal`.
    """
    named = _by_label("rope", rope)
    num_keys = _checked_count("num_keys", num_keys, _MAX_POINTS)
    query = num_keys // 2 if query_position is None else query_position
    overlaid = len(named) > 1
    title = label or ("One query's scores" if overlaid else str(next(iter(named))))
    figure = _figure((9, 4.3 + 0.1 * len(named)), title, _caption(content, options))
    axes = figure.subplots()
    legend: list[tuple[Artist, str]] = []
    for index, (name, one) in enumerate(named.items()):
        values = np.atleast_2d(_to_numpy(one.scores(num_keys, query, **options)))
        # Colour tells the rotations apart, or the heads if there is only one rotation.
        curves = axes.plot(values.T, linewidth=0.7, color=f"C{index}" if overlaid else None)
        if overlaid:
            legend += [(curve, name) for curve in curves[:1]]
    axes.axhline(0, color="0.6", linewidth=0.6)
    # The peak lies on this line, so the curve is drawn over it.
    axes.axvline(query, color="0.5", linestyle=":", linewidth=1, zorder=1.5, label=f"query at {query:,}")
    if options.get("causal") and query < num_keys - 1:
        axes.axvspan(max(query, 0), num_keys - 1, color="0.92", label="masked")
    axes.set(xlabel="key position", ylabel="score" if len(values) == 1 else f"score of {len(values)} heads")
    legend += zip(*axes.get_legend_handles_labels(), strict=True)
    _legend_above(axes, *zip(*legend, strict=True))
    return figure


def decay(
    ropes: Rope | Mapping[str, Rope],
    num_keys: int = 131072,
    bucket_size: int | None = None,
    query_position: int | None = None,
    *,
    bound: bool = False,
    content: str | None = None,
    statistic: str | None = None,
    **options: Any,
) -> Figure:
    """A statistic of the scores by distance, a curve for each Rope. Several query heads are averaged.

    Args:
        ropes: One Rope, or several by their labels.
        num_keys: The number of keys.
        bucket_size: By default what gives 128 buckets.
        query_position: By default the last key.
        bound: Add a panel with RoFormer's relative bound, averaged over a sample of each bucket.
        content: What the caption calls `q` and `k`.
        statistic: "mean", "mean_abs", "rms" or "max_abs". By default it is the signed mean if `k` has a key
            for each position, since a model's most negative scores get the least attention, and otherwise
            "mean_abs".
        options: For `Rope.buckets`, such as `q`, `k` and `causal`.
    """
    named = _by_label("ropes", ropes)
    num_keys = _checked_count("num_keys", num_keys, 2**31)
    query = num_keys - 1 if query_position is None else integer("query_position", query_position)
    if options.get("causal") and query < 0:
        raise ValueError(f"query_position is {query}, so the causal mask hides every key")
    distances = max(abs(query), 0 if options.get("causal") else abs(num_keys - 1 - query)) + 1
    size = (
        max(distances // 128, 1) if bucket_size is None else _checked_count("bucket_size", bucket_size, 2**62)
    )
    _checked_count("the number of buckets", -(-distances // size), _MAX_POINTS)
    has_real_keys = len(shape_of(options.get("k"))) == 3
    default = "mean" if has_real_keys else "mean_abs"
    statistic = default if statistic is None else choice("statistic", statistic, STATISTICS)
    caption = _caption(content, options)
    if has_real_keys:
        caption += "\nFor the weight that a model gives each distance, use ropekit attention."
    figure = _figure(
        (9, (6.6 if bound else 4.4) + 0.1 * len(named)), "How scores change with distance", caption
    )
    panels = figure.subplots(1 + bound, 1, sharex=True, squeeze=False)[:, 0]
    for rope in named.values():
        buckets = rope.buckets(num_keys, query, size, **options)
        start = _to_numpy(buckets.start)
        last = np.minimum(start + size, distances) - 1
        style: dict[str, Any] = {"linewidth": 1.2, "marker": "." if len(start) <= 32 else None}
        values = np.atleast_2d(_to_numpy(getattr(buckets, statistic)))
        panels[0].plot((start + last) / 2, values.mean(0), **style)
        if bound:
            panels[1].plot((start + last) / 2, _mean_bound(rope, start, last), **style)
    heads = f",\naveraged over {len(values)} heads" if len(values) > 1 else ""
    panels[0].set(ylabel=f"{_STATISTIC_NAMES[statistic]} in buckets of {size:,}{heads}")
    if statistic != "mean":
        panels[0].set_ylim(0, 1.05 * panels[0].get_ylim()[1])
    if bound:
        panels[1].set(ylabel="RoFormer's relative bound", ylim=(0, None))
    panels[-1].set(xlabel=f"distance from the query at {query:,}")
    _legend_above(panels[0], panels[0].lines, list(named))
    return figure


def head_kernel(
    layer: Any,
    head: int,
    ropes: Rope | Mapping[str, Rope] | None = None,
    num_keys: int = 8192,
    bucket_size: int | None = None,
    *,
    sinks: int = 1,
) -> Figure:
    """One head's own position kernel: the score of its mean q and mean k by distance, a curve for each Rope.

    Args:
        layer: A Layer from `ropekit.transformers.capture`. Its text may be far shorter than `num_keys`.
        head: The query head.
        ropes: One Rope, or several by their labels; by default the layer's.
        num_keys: The number of distances. A layer with a window has no more than that.
        bucket_size: By default what gives 128 buckets.
        sinks: The first tokens, whose q and k are unlike the others and are left out of the means.
    """
    if not all(hasattr(layer, name) for name in ("q", "k", "rope", "scale", "window", "index")):
        raise wrong_type("layer", layer, "a Layer from ropekit.transformers.capture")
    tokens, heads, _ = layer.q.shape
    for name, value, count in (("head", head, heads), ("sinks", sinks, tokens)):
        if not 0 <= integer(name, value) < count:
            raise ValueError(f"{name} is {value}, but must be from 0 to {count - 1} for this layer")
    named = _by_label("ropes", layer.rope if ropes is None else ropes)
    for rope, name in itertools.product(
        named.values(), ("head_dim", "rotary_dim", "rotary_offset", "pairing")
    ):
        if (given := getattr(rope, name)) != (own := getattr(layer.rope, name)):
            raise ValueError(f"a Rope has {name} {given}, but the layer's has {own}")
    q, k = layer.q[sinks:, head].mean(0), layer.k[sinks:, head * layer.k.shape[1] // heads].mean(0)
    content = f"the mean q and k of head {head} in layer {layer.index}, over {tokens - sinks:,} tokens"
    num_keys = min(integer("num_keys", num_keys), layer.window or num_keys)
    return decay(
        named,
        num_keys,
        bucket_size,
        content=content,
        statistic="mean",
        q=q,
        k=k,
        causal=True,
        scale=layer.scale,
    )


def _mean_bound(rope: Rope, first: NDArray[np.int64], last: NDArray[np.int64]) -> NDArray[np.float64]:
    """The bound oscillates within a bucket, so one distance would not stand for it."""
    samples = np.clip(2**15 // max(len(first), 1), 1, np.max(last - first, initial=0) + 1)
    distances = np.linspace(first, last, samples, axis=1).round().astype(np.int64)
    return np.asarray(rope.decay_bound(distances.ravel()).reshape(distances.shape).mean(1))


def angle_error(rope: Rope, max_position: int = 2**24, *, label: str | None = None) -> Figure:
    """How far ropekit's cosines and sines are from the oracle's, beside those of float32 angles.

    Each point is the worst over all pairs, and over 64 positions between it and the point before.
    """
    _check_rope(rope)
    ends = np.unique(np.geomspace(1, _checked_count("max_position", max_position, 2**31 - 1), 96).round())
    where = np.linspace(np.append(1, ends[:-1]), ends, 64, axis=1).round().astype(np.int64).ravel()
    truth = _cos_sin(rope, where, oracle=True)
    rounded = where.astype(np.float32)[:, None] * rope.inv_freq.astype(np.float32)
    methods = {
        "float32 angles: cos(position * frequency)": np.cos(rounded) + 1j * np.sin(rounded),
        "ropekit": _cos_sin(rope, where),
    }
    figure = _figure(
        (9, 4.4),
        label or _describe(rope),
        "Angles alone: no content and no mask.\n"
        "A point is the worst of every pair at 64 positions, against the long double oracle.",
    )
    axes = figure.subplots()
    for (name, cos_sin), color in zip(methods.items(), ("C3", "C0"), strict=True):
        error = np.maximum(abs(cos_sin.real - truth.real), abs(cos_sin.imag - truth.imag))
        axes.plot(ends, error.reshape(len(ends), -1).max(1), color=color, label=name)
    axes.axhline(1e-6, color="0.5", linestyle=":", label="ropekit's bound")
    axes.set(xscale="log", yscale="log", xlabel="position", ylabel="error of cosine or sine")
    axes.grid(color="0.92")
    axes.legend(loc="upper left")
    return figure


def _cos_sin(rope: Rope, positions: NDArray[np.int64], oracle: bool = False) -> NDArray[np.complex128]:
    """Gives `cos + i sin` for each position and pair, by rotating the vector (1, 0)."""
    plain = Rope(rope.rotary_dim, pairing="interleaved", inv_freq=rope.inv_freq)
    cos_sin = np.ones((len(positions), rope.rotary_dim // 2), np.complex128 if oracle else np.complex64)
    plain.apply_(cos_sin.view(cos_sin.real.dtype), None, positions, backend="reference" if oracle else None)
    return cos_sin.astype(np.complex128)


def _figure(inches: tuple[float, float], title: str, caption: str) -> Figure:
    figure = Figure(figsize=inches, dpi=110, layout="constrained")
    figure.suptitle(_wrapped(title, _LINE_LENGTH * 4 // 5), parse_math=False, usetex=False)
    figure.supxlabel(
        _wrapped(caption, _LINE_LENGTH * 5 // 4),
        fontsize="small",
        color="0.3",
        parse_math=False,
        usetex=False,
    )
    return figure


def _caption(content: str | None, options: Mapping[str, Any]) -> str:
    given = "q and k all ones" if options.get("q") is options.get("k") is None else "the given q and k"
    mask = "causal mask" if options.get("causal") else "no mask"
    return f"Content: {content or given}; {mask}.\n{_LOGITS}"


def _wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def _legend_above(axes: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Any place inside the axes covers some curve's peak."""
    columns = max(_LINE_LENGTH // (max(len(str(label)) for label in labels) + 10), 1)
    # A label is the user's text: a legend would drop one that starts with "_", and typeset one with "$".
    legend = axes.legend(
        handles,
        ["label"] * len(labels),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
    )
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=_wrapped(str(label), _LINE_LENGTH * 9 // 10), parse_math=False, usetex=False)


def _describe(rope: Rope) -> str:
    scaled = "" if rope.scheme == "default" else f", {rope.scheme} scaling"
    theta = "" if rope.theta is None else f"theta {rope.theta:,.15g}, "
    return (
        f"{theta}{rope.rotary_dim // 2} pairs, longest period {4 * rope.slowest_quarter_period:.3g}{scaled}"
    )


def _by_label(name: str, ropes: Rope | Mapping[str, Rope]) -> dict[str, Rope]:
    named = {_describe(ropes): ropes} if isinstance(ropes, Rope) else ropes
    if not isinstance(named, Mapping):
        raise wrong_type(name, ropes, "a Rope, or a dict of them by label")
    if not named:
        raise ValueError(f"{name} is empty")
    for rope in named.values():
        _check_rope(rope)
    return dict(named)


def _check_rope(rope: object) -> None:
    if not isinstance(rope, Rope):
        raise wrong_type("rope", rope, "a Rope")


def _checked_count(name: str, value: int, most: int) -> int:
    if not 1 <= integer(name, value) <= most:
        raise ValueError(f"{name} is {value}, but this figure takes 1 to {most}")
    return int(value)


def _to_numpy(array: Any) -> NDArray[Any]:
    return np.array(array.tolist())
