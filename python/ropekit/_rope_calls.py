"""The calls of a Rope on arrays. Each checks its scalars, and passes its arguments by name to a Library."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any, TypeVar, Unpack, cast

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ropekit import _decay, _shortcuts
from ropekit._arguments import (
    Array,
    Norm,
    PagedCache,
    RunOptions,
    Table,
    cache_arguments,
    ids_or_start,
    norm_arguments,
    position_arguments,
    run_arguments,
    table_arguments,
    two_arrays,
)
from ropekit._library import library_of
from ropekit._model import PAIRINGS, Pairing
from ropekit._rope_base import RopeBase
from ropekit._scalars import choice, flag, int32, integer, list_of, optional, real

A = TypeVar("A", bound=Array)
Q = TypeVar("Q", bound=Array | None)
K = TypeVar("K", bound=Array | None)


class RopeCalls(RopeBase):
    __slots__ = ()

    def apply_(
        self,
        q: Array | None,
        k: Array | None = None,
        positions: int | Array = 0,
        *,
        cu_seqlens: Array | None = None,
        offsets: Array | None = None,
        inverse: bool = False,
        table: Table | None = None,
        q_norm: Norm | None = None,
        k_norm: Norm | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        """Rotates `q` and `k` in place. It records no gradient.

        Args:
            q: Activations, or None.
            k: Activations with the tokens and dtype of `q` and their own number of heads, or None.
            positions: The first token's position, or ids: `[tokens]` or `[axes, tokens]` for flat input, and
                `[seq]`, `[batch, seq]` or `[axes, batch, seq]` otherwise. Ids are int32 or int64, or without
                a table also float32 or float64. Without a table, one past `valid_lengths` is refused.
            cu_seqlens: `[sequences + 1]`: cuts flat tokens into sequences, each counting from its start.
            offsets: `[sequences]`: added to the start of each sequence, or of each row of the batch.
            inverse: Rotate backwards. The attention factor still multiplies, so this is the gradient.
            table: Used in place of the exact angles, with a row for each position. It is either
                `[rows, rotary_dim]`, cosines and then sines, or a tuple `(cos, sin)`. Each of those is
                `[rows, pairs]` or `[rows, heads, pairs]`, with any strides.
            q_norm: An RmsNorm or a LayerNorm on `q`, in the same pass.
            k_norm: The same for `k`.
        """
        given = q, k, inverse, positions, cu_seqlens, offsets, table, q_norm, k_norm, options
        if (type(q) is ndarray or _shortcuts.are_open()) and _shortcuts.rotate_(self._native, given):
            return
        arguments = {
            "q": q,
            "k": k,
            **position_arguments(positions, cu_seqlens, offsets),
            **table_arguments(table),
            **norm_arguments("q", q_norm),
            **norm_arguments("k", k_norm),
            "inverse": flag("inverse", inverse),
            **run_arguments(**options),
        }
        library_of(q, k).write("rotate_", self, arguments)

    def apply(
        self,
        q: Q,
        k: K = None,  # type: ignore[assignment]  # mypy takes no default for a type variable.
        positions: int | Array = 0,
        *,
        cu_seqlens: Array | None = None,
        offsets: Array | None = None,
        inverse: bool = False,
        table: Table | None = None,
        q_norm: Norm | None = None,
        k_norm: Norm | None = None,
        out: tuple[Array | None, Array | None] | None = None,
        out_scale: tuple[Array | None, Array | None] | None = None,
        **options: Unpack[RunOptions],
    ) -> tuple[Q, K]:
        """Rotated copies of `q` and `k`, with None for an absent one.

        Under torch they have gradients, to `q`, `k` and each norm's weight and bias. The arguments are those
        of `apply_`, and these.

        Args:
            out: The arrays to write and return, for `q` and for `k`. Each has its input's shape, and that
                dtype or FP8, and may be a strided view. An entry that is None is allocated.
            out_scale: For each FP8 output, a float32 array of one value or of one for each head. The output
                holds `x / scale`, saturated, and has no gradient. None is a scale of 1.
        """
        allocates = out is None and out_scale is None
        if _shortcuts.are_open():
            given = q, k, inverse, positions, cu_seqlens, offsets, table, q_norm, k_norm, options
            results: Any
            if allocates:
                results = _shortcuts.rotate(self._native, given)
            else:
                results = _shortcuts.rotate_into_(self._native, (*given, out, out_scale)) and out
            if results:
                return results[0], results[1]
        arguments = {
            "q": q,
            "k": k,
            **position_arguments(positions, cu_seqlens, offsets),
            **table_arguments(table),
            **norm_arguments("q", q_norm),
            **norm_arguments("k", k_norm),
            "inverse": flag("inverse", inverse),
            **run_arguments(**options),
        }
        if allocates:
            q_out, k_out = library_of(q, k).compute("rotate", self, arguments)
            return q_out, k_out
        q_out, k_out = two_arrays("out", out, "(q_out, k_out)")
        q_scale, k_scale = two_arrays("out_scale", out_scale, "(q_scale, k_scale)")
        arguments |= {"q_out": q_out, "k_out": k_out, "q_out_scale": q_scale, "k_out_scale": k_scale}
        q_out, k_out = library_of(q, k, q_out, k_out).rotate_into(self, arguments)
        return q_out, k_out

    def apply_and_cache_(
        self,
        q: Array | None,
        k: Array,
        v: Array | None,
        positions: int | Array = 0,
        *,
        cache: PagedCache,
        slots: Array,
        cu_seqlens: Array | None = None,
        offsets: Array | None = None,
        table: Table | None = None,
        q_norm: Norm | None = None,
        k_norm: Norm | None = None,
        q_out: Array | None = None,
        q_scale: Array | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        """Does what `apply_` does, and in the same pass stores `k` and `v` in a paged cache.

        Args:
            v: Only read, and of any width; None if the cache has no V.
            cache: Where they are stored.
            slots: int32 or int64, `[tokens]` or `[batch, seq]`. A token with a negative slot, or past the end
                of a flat list, is padding: it is rotated and not stored. The CPU refuses a repeated slot.
            q_out: Receives the rotated `q`, which is then only read. It has the dtype of `q`, or is FP8.
            q_scale: For an FP8 `q_out`, as `out_scale` is in `apply`.
        """
        q, q_in = (q, None) if q_out is None else (None, q)
        if _shortcuts.are_open():
            given = q, q_in, k, v, positions, cu_seqlens, offsets, table, q_norm, k_norm, options
            if _shortcuts.rotate_and_cache_(self._native, (*given, cache, slots, q_out, q_scale)):
                return
        arguments = {
            "q": q,
            "q_in": q_in,
            "q_out": q_out,
            "q_out_scale": q_scale,
            "k": k,
            "v": v,
            **position_arguments(positions, cu_seqlens, offsets),
            **cache_arguments(cache),
            "slots": slots,
            **table_arguments(table),
            **norm_arguments("q", q_norm),
            **norm_arguments("k", k_norm),
            **run_arguments(**options),
        }
        library = library_of(q if q_in is None else q_in, k, cache.k_cache, cache.v_cache)
        library.write("rotate_and_cache_", self, arguments)

    def shift_(
        self,
        k_or_cache: Array | PagedCache,
        deltas: int | Array,
        slots: Array | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        """Moves rotated keys to other positions in place, without applying the attention factor again.

        Args:
            k_or_cache: Activations, or a cache, which may be FP8. If the cache has `k_token_scales`, a key
                that moves is rounded again, and its scale grows only if a code would overflow.
            deltas: How far all keys move, or an array shaped like `positions`, or like `slots` if given.
            slots: The slots of the cache that move; all by default. Negative ones are padding, and the CPU
                refuses a repeated one.
        """
        k = k_or_cache.k_cache if isinstance(k_or_cache, PagedCache) else k_or_cache
        per_key, for_all = ids_or_start("deltas", deltas)
        arguments = {"k": k, "deltas": per_key, "delta": for_all, "slots": slots, **run_arguments(**options)}
        if isinstance(k_or_cache, PagedCache):
            if k_or_cache.k_token_scales is not None and k_or_cache.k_scale is not None:
                raise ValueError("the cache has both k_scale and k_token_scales; give one")
            arguments["token_scales"] = k_or_cache.k_token_scales
        library_of(k).write("shift_", self, arguments)

    def write_table_(self, table: Array, start: int = 0, **options: Unpack[RunOptions]) -> None:
        """Fills `table`, `[rows, rotary_dim]`, with exact angles for an engine that keeps its own kernels.

        Row `r` gets the cosines and then the sines of position `start + r`, times the attention factor.
        """
        arguments = {"table": table, "start": integer("start", start), **run_arguments(**options)}
        library_of(table).write("write_table_", self, arguments)

    def permute(self, x: A, to: Pairing, axis: int = -1, **options: Unpack[RunOptions]) -> A:
        """A copy of `x` with each head's rotary slice reordered from the other pairing to `to`.

        `axis` holds whole heads: -1 for activations, and 0 for the weight of a Q or K projection. Elements
        are only moved, so `x` may have any dtype of 1, 2, 4 or 8 bytes.
        """
        arguments = {
            "x": x,
            "to_interleaved": choice("to", to, PAIRINGS) == "interleaved",
            "axis": int32("axis", axis),
            **run_arguments(**options),
        }
        return cast(A, library_of(x).compute("permute", self, arguments)[0])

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
        arguments = _decay.score_arguments(num_keys, query_position, q, k, causal, rotated, scale)
        return _decay.scores(self, arguments | run_arguments(**options), device)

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
    ) -> _decay.Buckets:
        """Statistics of `scores` by distance, without storing the scores.

        Key `n` falls in bucket `abs(n - query_position) // bucket_size`, unless `causal` hides it.
        """
        arguments = _decay.score_arguments(num_keys, query_position, q, k, causal, rotated, scale)
        arguments["bucket_size"] = integer("bucket_size", bucket_size)
        return _decay.buckets(self, arguments | run_arguments(**options), device)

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
    ) -> _decay.AttentionMass:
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
        arguments = {
            "q": q,
            "k": k,
            "sinks": integer("sinks", sinks),
            "window": optional("window", window, integer, 0),
            "scale": optional("scale", scale, real, 0.0),
            **run_arguments(**options),
        }
        return _decay.attention_mass(self, arguments, edges, queries)

    def first_negative(self, limit: int, *, device: Any = None, **options: Unpack[RunOptions]) -> int | None:
        """The first distance below `limit` at which the all-ones score is negative, or None."""
        arguments = {"limit": integer("limit", limit), **run_arguments(**options)}
        return _decay.first_negative(self, arguments, device)

    def decay_bound(self, distances: Sequence[int] | Array) -> NDArray[np.float64]:
        """RoFormer's relative bound on the score at each distance. It is `(pairs + 1) / 2` at distance 0."""
        return _decay.decay_bound(self, list_of("distances", distances, integer))


# Python names a function by this when its arguments do not fit, and users know these as methods of Rope.
for _method in vars(RopeCalls).values():
    if isinstance(_method, FunctionType):
        _method.__qualname__ = f"Rope.{_method.__name__}"
