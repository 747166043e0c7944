"""The calls that measure how scores decay with distance. This module allocates their results.

Pickles name it as the home of Buckets and AttentionMass, so those classes stay here.
"""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from sys import modules
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropekit import _core
from ropekit._arguments import run_arguments
from ropekit._library import library_of
from ropekit._operations import Arguments
from ropekit._rope_base import RopeBase
from ropekit._scalars import flag, int32, integer, list_of, optional, real, wrong_type

_MAX_KEYS = 2**31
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


def score_arguments(
    num_keys: int, query_position: int, q: Any, k: Any, causal: bool, rotated: bool, scale: float | None
) -> Arguments:
    """Checks the arguments that scores and buckets share."""
    # The binding checks this too, but only after the result has been allocated.
    if not 0 <= integer("num_keys", num_keys) <= _MAX_KEYS:
        raise ValueError(f"num_keys is {num_keys}, but must be from 0 to {_MAX_KEYS}")
    return {
        "num_keys": int(num_keys),
        "query_position": integer("query_position", query_position),
        "q": q,
        "k": k,
        "causal": flag("causal", causal),
        "rotated": flag("rotated", rotated),
        "scale": optional("scale", scale, real, 0.0),
    }


def shape_of(array: Any) -> tuple[int, ...]:
    """An array may offer nothing but DLPack. Anything that is no array has an empty shape."""
    has_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "shape")
    return tuple(getattr(np.from_dlpack(array) if has_only_dlpack else array, "shape", ()))


class _DecayCall:
    """Allocates and runs beside `q` or `k`. Without them it uses torch's `device`, or else NumPy."""

    def __init__(self, rope: RopeBase, arguments: Arguments, device: Any) -> None:
        self._rope, self._arguments = rope, arguments
        for name in ("q", "k"):
            if getattr(arguments.get(name), "requires_grad", False) and modules["torch"].is_grad_enabled():
                raise ValueError(
                    f"{name} requires a gradient, but scores have none; "
                    f"pass {name}.detach(), or use torch.no_grad()"
                )
        self._like = arguments.get("k") if arguments.get("q") is None else arguments["q"]
        if device is not None:
            if self._like is not None:
                raise ValueError("device is given, but q and k already decide it")
            import torch

            self._like = torch.empty(0, device=device)
        self._library = library_of(self._like)
        self.on_stream = self._library.on_stream(self._like, arguments.get("stream"))

    def integers(self, size: int) -> Any:
        return self._library.empty(self._like, (size,), "int64")

    def integers_from(self, values: list[int]) -> Any:
        return self._library.copy_to(self._like, np.array(values, np.int64))

    def floats(self, *shape: int) -> Any:
        dtype = "float64" if self._arguments.get("backend") == "reference" else "float32"
        return self._library.empty(self._like, shape, dtype)

    def floats_per_head(self, size: int) -> Any:
        """Allocates `[q_heads, size]` if `q` has an axis of heads, and `[size]` otherwise."""
        shape = shape_of(self._arguments["q"])
        heads = shape[:1] if len(shape) == 2 else ()
        return self.floats(*heads, size)

    def run(self, operation: str, **outputs: object) -> Any:
        return _core.operations[operation].call_by_name(self._rope._native, self._arguments | outputs)


def scores(rope: RopeBase, arguments: Arguments, device: Any) -> Any:
    call = _DecayCall(rope, arguments, device)
    with call.on_stream:
        result = call.floats_per_head(arguments["num_keys"])
        call.run("scores_", scores=result)
    return result


def buckets(rope: RopeBase, arguments: Arguments, device: Any) -> Buckets:
    call = _DecayCall(rope, arguments, device)
    with call.on_stream:
        # Asking for the size ignores the outputs. This empty one serves only to name the device.
        size, scratch_size = call.run("buckets_size", start=call.integers(0))
        outputs = {name: call.integers(size) for name in ("start", "count")}
        outputs |= {name: call.floats_per_head(size) for name in STATISTICS}
        call.run("buckets_", **outputs, scratch=call.integers(scratch_size))
    return Buckets(**outputs)


def first_negative(rope: RopeBase, arguments: Arguments, device: Any) -> int | None:
    call = _DecayCall(rope, arguments, device)
    with call.on_stream:
        result = call.integers(1)
        call.run("first_negative_", distance=result)
        distance = int(result[0])
    return None if distance < 0 else distance


def attention_mass(rope: RopeBase, arguments: Arguments, edges: object, queries: object) -> AttentionMass:
    """A GPU could only flag a bad edge or query, so they are refused here, while they are on the host."""
    distances = list_of("edges", edges, integer)
    if distances[:1] != [0] or any(low >= high for low, high in pairwise(distances)):
        raise ValueError(f"edges is {reprlib.repr(distances)}, but must start at 0 and rise")
    positions = None if queries is None else sorted(list_of("queries", queries, integer))
    call = _DecayCall(rope, arguments, None)
    with call.on_stream:
        lists = {"edges": call.integers_from(distances)}
        if positions is not None:
            lists["queries"] = call.integers_from(positions)
        tokens, heads, scratch_size = call.run("attention_mass_size", **lists)
        for position in (positions[0], positions[-1]) if positions else ():
            if not 0 <= position < tokens:
                raise ValueError(f"queries holds {position}, but each must be from 0 to {tokens - 1}")
        outputs = {"mass": call.floats(heads, len(distances)), "sink": call.floats(heads)}
        call.run("attention_mass_", **lists, **outputs, scratch=call.integers(scratch_size))
    return AttentionMass(**outputs)


def decay_bound(rope: RopeBase, distances: list[int]) -> NDArray[np.float64]:
    piece = 256  # Python acts on Ctrl-C between two pieces.
    bounds = np.empty(len(distances))
    for first in range(0, len(distances), piece):
        bounds[first : first + piece] = _core.decay_bound(rope._native, distances[first : first + piece])
    return bounds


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
    options = run_arguments(threads, backend)
    return _core.smallest_theta(
        int32("head_dim", head_dim),
        optional("rotary_dim", rotary_dim, int32, 0),
        integer("context_length", context_length),
        optional("lowest", lowest, real, 0.0),
        optional("highest", highest, real, 0.0),
        optional("steps_per_decade", steps_per_decade, int32, 0),
        (lambda theta, trial, trials: None) if progress is None else progress,
        options.get("threads", 0),
        options.get("backend", ""),
    )
