"""The methods of a Rope that measure decay. Their tables are in python/binding/decay.cpp."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from itertools import pairwise
from sys import modules
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ropekit import _core
from ropekit._arguments import Array, RunOptions
from ropekit._decay import STATISTICS, AttentionMass, Buckets, shape_of
from ropekit._operations import OPERATIONS, Arguments
from ropekit._rope_base import RopeBase
from ropekit._route import Method, library_of
from ropekit._scalars import integer, list_of

_MAX_KEYS = 2**31
_SCORES = Method("scores_", "num_keys", "query_position", "q", "k", "causal", "rotated", "scale")
_BUCKETS = Method(
    "buckets_", "num_keys", "query_position", "bucket_size", "q", "k", "causal", "rotated", "scale"
)
_ATTENTION_MASS = Method("attention_mass_", "q", "k", "sinks", "window", "scale")
_FIRST_NEGATIVE = Method("first_negative_", "limit")


class DecayCalls(RopeBase):
    __slots__ = ()

    def scores(
        self,
        num_keys: int,
        query_position: int,
        q: Array | None = None,
        k: Array | None = None,
        causal: bool = False,
        rotated: bool = False,
        scale: float | None = None,
        *,
        device: Any = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """One query's score with the keys from position 0 on: `[num_keys]` or `[q_heads, num_keys]`.

        Scores are logits of the chosen content, not attention weights. They are float32, or float64 from the
        reference, on the device of `q` and `k`, and have no gradient.

        Args:
            num_keys: The number of keys.
            query_position: Where the query sits.
            q: Unrotated. `[head_dim]` for fixed content, all ones by default, or `[q_heads, head_dim]`.
            k: `[head_dim]`, the same at every position, or `[num_keys, kv_heads, head_dim]`.
            causal: Keys after the query score -inf.
            rotated: The keys come from a cache, and are used as they are.
            scale: Multiplies each dot product; by default `head_dim ** -0.5`.
            device: With neither `q` nor `k`, the torch device to run on; by default the result is NumPy's.
        """
        given = num_keys, query_position, q, k, causal, rotated, scale
        call = _DecayCall(self, _SCORES.flatten(given, options), device)
        # The C API checks this too, but only after the result has been allocated.
        if not 0 <= num_keys <= _MAX_KEYS:
            raise ValueError(f"num_keys is {num_keys}, but must be from 0 to {_MAX_KEYS}")
        with call.on_stream:
            result = call.floats_per_head(int(num_keys))
            call.run("scores_", scores=result)
        return result

    def buckets(
        self,
        num_keys: int,
        query_position: int,
        bucket_size: int,
        q: Array | None = None,
        k: Array | None = None,
        causal: bool = False,
        rotated: bool = False,
        scale: float | None = None,
        *,
        device: Any = None,
        **options: Unpack[RunOptions],
    ) -> Buckets:
        """Statistics of `scores` by distance, without storing the scores.

        Key `n` falls in bucket `abs(n - query_position) // bucket_size`, unless `causal` hides it.
        """
        given = num_keys, query_position, bucket_size, q, k, causal, rotated, scale
        call = _DecayCall(self, _BUCKETS.flatten(given, options), device)
        with call.on_stream:
            # Asking for the size ignores the outputs. This empty one serves only to name the device.
            size, scratch_size = call.run("buckets_size", start=call.integers(0))
            outputs = {name: call.integers(size) for name in ("start", "count")}
            outputs |= {name: call.floats_per_head(size) for name in STATISTICS}
            call.run("buckets_", **outputs, scratch=call.integers(scratch_size))
        return Buckets(**outputs)

    def attention_mass(
        self,
        q: Array,
        k: Array,
        edges: Sequence[int] | Array,
        queries: Sequence[int] | Array | None = None,
        sinks: int = 0,
        window: int | None = None,
        scale: float | None = None,
        **options: Unpack[RunOptions],
    ) -> AttentionMass:
        """Where causal softmax attention goes, by distance, without storing the scores.

        The results are float32, or float64 from the reference, on the device of `q` and `k`, and have no
        gradient. A head with a score that is NaN or +inf gets NaN.

        Args:
            q: `[tokens, q_heads, head_dim]`, unrotated, at positions from 0.
            k: `[tokens, k_heads, head_dim]`, likewise. Heads are grouped as in GQA.
            edges: The first distance of each bucket. They rise from 0, and the last bucket has no end.
            queries: The positions to average over, in any order; all by default.
            sinks: The weight of this many first keys goes to `sink`, whatever their distance.
            window: A query sees only the keys at distances below this.
            scale: Multiplies each dot product; by default `head_dim ** -0.5`.
        """
        call = _DecayCall(self, _ATTENTION_MASS.flatten((q, k, sinks, window, scale), options), None)
        # A GPU could only flag a bad edge or query, so they are refused here, while they are on the host.
        distances = list_of("edges", edges, integer)
        if distances[:1] != [0] or any(low >= high for low, high in pairwise(distances)):
            raise ValueError(f"edges is {reprlib.repr(distances)}, but must start at 0 and rise")
        positions = None if queries is None else sorted(list_of("queries", queries, integer))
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

    def first_negative(self, limit: int, *, device: Any = None, **options: Unpack[RunOptions]) -> int | None:
        """The first distance below `limit` at which the all-ones score is negative, or None."""
        call = _DecayCall(self, _FIRST_NEGATIVE.flatten((limit,), options), device)
        with call.on_stream:
            result = call.integers(1)
            call.run("first_negative_", distance=result)
            distance = int(result[0])
        return None if distance < 0 else distance

    def decay_bound(self, distances: Sequence[int] | Array) -> NDArray[np.float64]:
        """RoFormer's relative bound on the score at each distance. It is `(pairs + 1) / 2` at distance 0."""
        listed = list_of("distances", distances, integer)
        piece = 256  # Python acts on Ctrl-C between two pieces.
        bounds = np.empty(len(listed))
        for first in range(0, len(listed), piece):
            bounds[first : first + piece] = _core.decay_bound(self._native, listed[first : first + piece])
        return bounds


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
        self._like = arguments.get("q", arguments.get("k"))
        if device is not None:
            if self._like is not None:
                raise ValueError("device is given, but q and k already decide it")
            import torch

            self._like = torch.empty(0, device=device)
        self._library = library_of([self._like])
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
        shape = shape_of(self._arguments.get("q"))
        heads = shape[:1] if len(shape) == 2 else ()
        return self.floats(*heads, size)

    def run(self, operation: str, **outputs: object) -> Any:
        return OPERATIONS[operation].native.call(self._rope._native, self._arguments | outputs)
