"""What the calls that measure decay return, and the search for a theta, which needs no Rope.

Pickles name this module as the home of these, so they stay here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ropekit import _core
from ropekit._scalars import int32, integer, optional, real, text, thread_count, wrong_type

STATISTICS = ("mean", "mean_abs", "rms", "max_abs")


@dataclass(frozen=True, eq=False)
class Buckets:
    """Scores summarised by distance. An empty bucket has a count of 0 and NaN statistics.

    Attributes:
        start: `[buckets]`, int64: the bucket's first distance.
        count: `[buckets]`, int64: its number of keys.
        mean: `[buckets]`, or `[q_heads, buckets]` for real content, as are the next three.
        mean_abs: The mean of the absolute scores.
        rms: The root of the mean square.
        max_abs: The largest absolute score.
    """

    start: Any
    count: Any
    mean: Any
    mean_abs: Any
    rms: Any
    max_abs: Any


@dataclass(frozen=True, eq=False)
class AttentionMass:
    """Where each head's attention goes, as a mean over the queries. A head's `mass` and `sink` sum to 1.

    Attributes:
        mass: `[q_heads, len(edges)]`: the weight of the keys in each bucket of distances.
        sink: `[q_heads]`: the weight of the first `sinks` keys, which is in no bucket.
    """

    mass: Any
    sink: Any


def shape_of(array: Any) -> tuple[int, ...]:
    """An array may offer nothing but DLPack. Anything that is no array has an empty shape."""
    has_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "shape")
    return tuple(getattr(np.from_dlpack(array) if has_only_dlpack else array, "shape", ()))


def smallest_theta(
    context_length: int,
    head_dim: int,
    *,
    rotary_dim: int | None = None,
    lowest: float | None = None,
    highest: float | None = None,
    steps_per_decade: int | None = None,
    progress: Callable[[float, int, int], object] | None = None,
    threads: int | None = None,
    backend: str | None = None,
) -> float | None:
    """The first theta on a grid whose all-ones score is non-negative at every distance of the context.

    A larger theta can fail again, so the grid is walked in order. It runs on the CPU, and gives None if no
    theta passes.

    Args:
        context_length: Distances below this are tested.
        head_dim: The channels of a head.
        rotary_dim: The channels that rotate; all by default.
        lowest: The grid's first theta; 100 by default.
        highest: Its last; 1e12 by default.
        steps_per_decade: Its geometric spacing; 100 by default.
        progress: Called as `progress(theta, trial, trials)` before each trial. It may raise to stop.
        threads: As in RunOptions.
        backend: As in RunOptions.
    """
    if progress is not None and not callable(progress):
        raise wrong_type("progress", progress, "a function")
    return _core.smallest_theta(
        int32("head_dim", head_dim),
        optional("rotary_dim", rotary_dim, int32, 0),
        integer("context_length", context_length),
        optional("lowest", lowest, real, 0.0),
        optional("highest", highest, real, 0.0),
        optional("steps_per_decade", steps_per_decade, int32, 0),
        (lambda theta, trial, trials: None) if progress is None else progress,
        thread_count(threads),
        optional("backend", backend, text, ""),
    )
