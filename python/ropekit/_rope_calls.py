"""The methods of a Rope that rotate. Each passes its arguments on to a table in python/binding/rotate.cpp."""

from __future__ import annotations

from typing import TypeVar, Unpack, cast

from ropekit._arguments import Array, Norm, PagedCache, Pages, RunOptions, Table
from ropekit._model import PAIRINGS, Pairing
from ropekit._rope_base import RopeBase
from ropekit._route import Method, arguments_of
from ropekit._scalars import choice, flag, wrong_type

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
            q_norm: An RmsNorm or a LayerNorm on `q`, in the same pass. torch.nn's own are taken too.
            k_norm: The same for `k`.
        """
        given = q, k, positions, cu_seqlens, offsets, inverse, table, q_norm, k_norm
        _APPLY_IN_PLACE.call(self, given, options)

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
        given = q, k, positions, cu_seqlens, offsets, inverse, table, q_norm, k_norm, out, out_scale
        method = _APPLY if out is None and out_scale is None else _APPLY_INTO
        q_out, k_out = method.call(self, given, options)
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
        v_norm: Norm | None = None,
        write_k: bool = True,
        q_factor: Array | None = None,
        q_token_scales: Array | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        """Does what `apply_` does, and in the same pass stores `k` and `v` in a paged cache.

        Args:
            k: Whole heads, or just their rotary slice if that is what the cache holds, as in MLA.
            v: Only read, and of any width; None if the cache has no V.
            cache: Where they are stored.
            slots: int32 or int64, `[tokens]` or `[batch, seq]`. A token with a negative slot, or past the end
                of a flat list, is padding: it is rotated and not stored. The CPU refuses a repeated slot.
            q_out: Receives the rotated `q`, which is then only read. It has the dtype of `q`, or is FP8.
            q_scale: For an FP8 `q_out`, as `out_scale` is in `apply`.
            v_norm: A norm on each head of `v`, on its way to the cache.
            write_k: If false, `k` goes only to the cache. It is then only read, so it may overlap `v`.
            q_factor: float32, `[tokens]` or `[tokens, heads]`, or those with `[batch, seq]` for `tokens`. It
                multiplies all of `q` after the norm and the rotation, before it is rounded.
            q_token_scales: float32 `[tokens, heads]`, for an e4m3 `q_out`, in place of `q_scale`. The call
                writes them, by the rule of the cache's own scales.
        """
        # A torch op says which arguments it writes, so a Q or a K that is only read goes under another name.
        q, q_in = (q, None) if q_out is None else (None, q)
        k_written, k_in = (k, None) if write_k is True or flag("write_k", write_k) else (None, k)
        given = (
            q, k_written, v, positions, cache, slots, cu_seqlens, offsets, table, q_norm, k_norm, q_out,
            q_scale, v_norm, k_in, q_factor, q_token_scales, q_in,
        )  # fmt: skip
        _APPLY_AND_CACHE.call(self, given, options)
        if type(cache) is Pages and cache.format == "ds_mla" and not cache.dtype_code:
            cache.input_dtypes[getattr(k, "dtype", None)] = True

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
                that moves is rounded again, and gets a scale that keeps its length. In pages, the groups
                that hold rotary channels are encoded afresh.
            deltas: How far all keys move, or an array shaped like `positions`, or like `slots` if given.
            slots: The slots of the cache that move; all by default. Negative ones are padding, and the CPU
                refuses a repeated one.
        """
        _SHIFT.call(self, (*_keys_of(k_or_cache), deltas, slots), options)

    def convert_(
        self,
        k_or_cache: Array | PagedCache,
        new: RopeBase,
        positions: int | Array,
        slots: Array | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        """Turns keys that this Rope rotated into those of `new`, in place, with its attention factor.

        Args:
            k_or_cache: Whatever `shift_` takes.
            new: A Rope with the same channels, pairing and axes.
            positions: Where the keys were rotated: integer ids shaped as `deltas` are in `shift_`, or the
                first position of each sequence, or of `slots`.
            slots: As in `shift_`.
        """
        if not isinstance(new, RopeBase):
            raise wrong_type("new", new, "a Rope")
        if isinstance(k_or_cache, PagedCache) and slots is None:  # To C, a view looks like activations.
            blocks = getattr(k_or_cache.k_cache, "shape", (1,))[:1]
            if isinstance(positions, int) or (1, *getattr(positions, "shape", (*blocks, 0)))[-2:-1] != blocks:
                raise ValueError(
                    "a cache's blocks are in no order; give slots, or [blocks, block_size] positions"
                )
        _CONVERT.call(self, (*_keys_of(k_or_cache), new._text, positions, slots), options)

    def write_table_(self, table: Array, start: int = 0, **options: Unpack[RunOptions]) -> None:
        """Fills `table`, `[rows, rotary_dim]`, with exact angles for an engine that keeps its own kernels.

        Row `r` gets the cosines and then the sines of position `start + r`, times the attention factor.
        """
        _WRITE_TABLE.call(self, (table, start), options)

    def permute(self, x: A, to: Pairing, axis: int = -1, **options: Unpack[RunOptions]) -> A:
        """A copy of `x` with each head's rotary slice reordered from the other pairing to `to`.

        `axis` holds whole heads: -1 for activations, and 0 for the weight of a Q or K projection. Elements
        are only moved, so `x` may have any dtype of 1, 2, 4 or 8 bytes.
        """
        to_interleaved = choice("to", to, PAIRINGS) == "interleaved"
        return cast(A, _PERMUTE.call(self, (x, to_interleaved, axis), options)[0])


def _keys_of(k_or_cache: Array | PagedCache) -> tuple[Array, Array | None, Pages | None]:
    """Gives the keys that a call moves, with their token scales or their pages."""
    if isinstance(k_or_cache, Pages):
        return k_or_cache.k_cache, None, k_or_cache.with_known_dtype()
    if not isinstance(k_or_cache, PagedCache):
        return k_or_cache, None, None
    if k_or_cache.k_token_scales is not None and k_or_cache.k_scale is not None:
        raise ValueError("the cache has both k_scale and k_token_scales; give one")
    return k_or_cache.k_cache, k_or_cache.k_token_scales, None


# Each names its operation's table in python/binding/, and then the entries of the method's `given`.
_APPLY_IN_PLACE = Method("rotate_", *arguments_of(RopeCalls.apply_))
_APPLY = Method("rotate", *arguments_of(RopeCalls.apply))
_APPLY_INTO = Method("rotate_into_", *arguments_of(RopeCalls.apply))
_APPLY_AND_CACHE = Method(
    "rotate_and_cache_",
    *("k_in" if name == "write_k" else name for name in arguments_of(RopeCalls.apply_and_cache_)),
    "q_in",
)
_SHIFT = Method("shift_", "k", "token_scales", "pages", "deltas", "slots")
_CONVERT = Method("convert_", "k", "token_scales", "pages", "new", "positions", "slots")
_WRITE_TABLE = Method("write_table_", "table", "start")
_PERMUTE = Method("permute", "x", "to_interleaved", "axis")
