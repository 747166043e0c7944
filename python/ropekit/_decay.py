"""The position kernel's results: where they are allocated, and what they hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ropekit import _core
from ropekit._arguments import Run, run_options
from ropekit._library import library_of
from ropekit._scalars import flag, int32, integer, optional, real, wrong_type

if TYPE_CHECKING:
    from ropekit._rope import Rope

_MAX_KEYS = 2**31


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


class Content(NamedTuple):
    """The flat arguments that scores and buckets share."""

    num_keys: int
    query_position: int
    q: Any
    k: Any
    causal: bool
    rotated: bool
    scale: float


def content(
    num_keys: int, query_position: int, q: Any, k: Any, causal: bool, rotated: bool, scale: float | None
) -> Content:
    # Checked here because the result is allocated before the binding sees the call.
    if not 0 <= integer("num_keys", num_keys) <= _MAX_KEYS:
        raise ValueError(f"num_keys is {num_keys}, but must be from 0 to {_MAX_KEYS}")
    return Content(
        int(num_keys),
        integer("query_position", query_position),
        q,
        k,
        flag("causal", causal),
        flag("rotated", rotated),
        optional("scale", scale, real, 0.0),
    )


class _Place:
    """Where a call runs and its results live: with `q` or `k`, on torch's `device`, or else in NumPy."""

    def __init__(self, rope: Rope, run: Run, device: Any, q: Any = None, k: Any = None) -> None:
        self._rope, self._run = rope, run
        self._like = k if q is None else q
        if device is not None:
            if self._like is not None:
                raise ValueError("device is given, but q and k already decide it")
            import torch

            self._like = torch.empty(0, device=device)
        self._library = library_of(self._like)
        self.on_stream = self._library.on_stream(self._like, run.stream)

    def integers(self, size: int) -> Any:
        return self._library.empty(self._like, (size,), "int64")

    def results(self, q: Any, size: int) -> Any:
        bare = hasattr(q, "__dlpack__") and not hasattr(q, "shape")
        shape = getattr(np.from_dlpack(q) if bare else q, "shape", ())
        heads = shape[:1] if len(shape) == 2 else ()
        dtype = "float64" if self._run.backend == "reference" else "float32"
        return self._library.empty(self._like, (*heads, size), dtype)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return function((self._run.stream, self._rope._native, *arguments, *self._run[:-1]))


def scores(rope: Rope, what: Content, device: Any, run: Run) -> Any:
    place = _Place(rope, run, device, what.q, what.k)
    with place.on_stream:
        result = place.results(what.q, what.num_keys)
        place.call(_core.scores_into, *what, result)
    return result


def buckets(rope: Rope, what: Content, bucket_size: int, device: Any, run: Run) -> Buckets:
    place = _Place(rope, run, device, what.q, what.k)
    arguments = (*what, integer("bucket_size", bucket_size))
    with place.on_stream:
        # The size query ignores outputs, so an empty one only tells it the device.
        size, scratch = place.call(_core.buckets_size, *arguments, place.integers(0), *[None] * 6)
        outputs = [
            place.integers(size),
            place.integers(size),
            *(place.results(what.q, size) for _ in range(4)),
        ]
        place.call(_core.buckets_into, *arguments, *outputs, place.integers(scratch))
    return Buckets(*outputs)


def first_negative(rope: Rope, limit: int, device: Any, run: Run) -> int | None:
    place = _Place(rope, run, device)
    with place.on_stream:
        result = place.integers(1)
        place.call(_core.first_negative_into, integer("limit", limit), result)
        distance = int(result[0])
    return None if distance < 0 else distance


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
    run = run_options(threads, backend)
    return _core.smallest_theta(
        int32("head_dim", head_dim),
        optional("rotary_dim", rotary_dim, int32, 0),
        integer("context_length", context_length),
        optional("lowest", lowest, real, 0.0),
        optional("highest", highest, real, 0.0),
        optional("steps_per_decade", steps_per_decade, int32, 0),
        (lambda theta, trial, trials: None) if progress is None else progress,
        run.threads,
        run.backend,
    )
