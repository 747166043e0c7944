"""Describes a tensor that has yet to be computed, as runs of tokens that each await a norm and a rotation.

A method gives None where the kernel could not compute the result, and the tensor is then settled first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ropekit._arguments import LayerNorm, RmsNorm
from ropekit._fusion.norms import Norm
from ropekit._fusion.rotations import DTYPES, Form
from ropekit._fusion.tables import Table

_WIDEST_NORM = 16384  # The most channels of a norm across heads.


class Part(NamedTuple):
    """A run of tokens, such as the text's or the image's. Axes are counted from the end.

    Attributes:
        x: The projection, in the shape that the layer's code has given it so far.
        norm: It is over the axis that was the last when the norm was called.
        heads: If that axis has since been cut into heads, where those now are.
        start: Where the run starts in `table`, along the axis on which runs are joined.
    """

    x: Tensor
    norm: Norm | None = None
    heads: int | None = None
    table: Table | None = None
    start: int = 0

    def heads_axis(self, form: Form) -> int | None:
        """Chooses the axis that the kernel takes for the heads, or None if they lie within the last.

        Only a norm across heads needs the true one. Otherwise any is right, and a shared one is fastest.
        """
        shape, shared = self.x.shape, form.shared
        if self.heads is not None:
            return self.heads
        if form.head_dim < shape[-1] or len(shape) == 2 or (len(shape) == 3 and not shared[-1]):
            return None
        is_transposed = len(shape) > 3 and shared[-2] and (not shared[-1] or shape[-2] == 1 < shape[-3])
        return -3 if is_transposed else -2

    def copied(self) -> "Part":
        """Gives an unrotated part tensors of its own."""

        def copy(x: Any) -> Any:
            return None if x is None else x.clone()

        norm = self.norm
        if isinstance(norm, LayerNorm):
            norm = LayerNorm(copy(norm.weight), copy(norm.bias), norm.eps)
        elif norm is not None:
            norm = RmsNorm(copy(norm.weight), norm.eps, norm.one_plus_weight)
        return Part(self.x.clone(), norm, self.heads)

    def in_torch(self) -> Tensor:
        """Applies the norm of an unrotated part, in float32."""

        def widened(x: Any) -> Any:
            return None if x is None else x.float()

        if (norm := self.norm) is None:
            return self.x
        by_head = self.x if self.heads is None else self.x.movedim(self.heads, -2)
        x, weight = (by_head if self.heads is None else by_head.flatten(-2)).float(), widened(norm.weight)
        if isinstance(norm, LayerNorm):
            y = functional.layer_norm(x, x.shape[-1:], weight, widened(norm.bias), norm.eps)
        else:
            y = functional.rms_norm(x, x.shape[-1:], 1 + weight if norm.one_plus_weight else weight, norm.eps)
        return y if self.heads is None else y.reshape(by_head.shape).movedim(-2, self.heads)


class Due:
    """Parts that are joined along `axis`, and then have `dtype`."""

    def __init__(self, parts: list[Part], dtype: torch.dtype, axis: int = -2) -> None:
        self.parts, self.dtype, self.axis = parts, dtype, axis
        forms = [part.table.form for part in parts if part.table is not None]
        self.form = forms[0] if forms else None

    @property
    def shape(self) -> tuple[int, ...]:
        shape = list(self.parts[0].x.shape)
        shape[self.axis] = sum([part.x.shape[self.axis] for part in self.parts])
        return tuple(shape)

    def like(self) -> Tensor:
        if len(self.parts) == 1 and self.parts[0].x.dtype == self.dtype:
            return self.parts[0].x
        return self.parts[0].x.new_empty((), dtype=self.dtype).expand(self.shape)

    def copied(self) -> "Due":
        return Due([part.copied() for part in self.parts], self.dtype, self.axis)

    def in_torch(self) -> Tensor:
        """Computes what no rotation has reached."""
        return torch.cat([part.in_torch().to(self.dtype) for part in self.parts], self.axis)

    def form_of(self, part: Part) -> Any:
        """A part that is not rotated takes the heads of one that is."""
        return self.form if part.table is None else part.table.form

    def fits(self, form: Form) -> bool:
        """Says whether the kernel can apply the norms of the unrotated parts to this form's heads."""
        for x, norm, heads, table, _ in self.parts:
            is_cut = form.head_dim < x.shape[-1]
            if norm is not None and table is None and (is_cut or heads is not None):
                width = x.shape[-1] * (1 if heads is None else x.shape[heads])
                if not isinstance(norm, RmsNorm) or width > _WIDEST_NORM or (is_cut and heads is not None):
                    return False
        return True

    def is_beside(self, other: "Due") -> bool:
        """Says whether the two can be the Q and K of the same calls."""
        if (self.dtype, self.axis, len(self.parts)) != (other.dtype, other.axis, len(other.parts)):
            return False
        for a, b in zip(self.parts, other.parts, strict=True):
            if a.table is not b.table or type(a.norm) is not type(b.norm) or other.form is None:
                return False
            heads = a.heads_axis(self.form_of(a))
            may_differ = heads is not None and (len(self.parts) == 1 or heads != self.axis)
            shapes = [_without(x.shape, heads) if may_differ else x.shape for x in (a.x, b.x)]
            if (a.start, a.heads, a.x.dtype, shapes[0]) != (b.start, b.heads, b.x.dtype, shapes[1]):
                return False
        return True

    def rotated(self, table: Table, dtype: torch.dtype) -> "Due":
        parts, start = [], 0
        for part in self.parts:
            parts.append(Part(part.x, part.norm, part.heads, table, start))
            start += part.x.shape[self.axis]
        return Due(parts, dtype, self.axis)

    def normalised(self, norm: Norm, dtype: torch.dtype) -> "Due | None":
        """Follows an RMS norm of each head that comes after the rotation."""
        x, earlier, _, table, start = self.parts[0]
        if len(self.parts) > 1 or table is None or earlier is not None or not isinstance(norm, RmsNorm):
            return None
        after = RmsNorm(norm.weight, norm.eps, norm.one_plus_weight, after_rotation=True)
        return (
            Due([Part(x, after, None, table, start)], dtype) if table.form.head_dim == x.shape[-1] else None
        )

    def cast(self, dtype: torch.dtype) -> "Due | None":
        has_rounded = self.dtype != torch.float32 and self.dtype != self.parts[0].x.dtype
        return None if has_rounded or dtype not in DTYPES else Due(self.parts, dtype, self.axis)

    def viewed(self, name: str, args: Sequence[Any]) -> "Due | None":
        """Follows a view that leaves the channels last. It may cut them into heads."""
        if self.form is not None or len(self.parts) > 1 or isinstance(args[0], torch.dtype):
            return None
        x, norm, heads = self.parts[0].x, self.parts[0].norm, self.parts[0].heads
        y = getattr(x, "reshape" if name == "view" else name)(*args)  # A norm's result is contiguous.
        if name in ("transpose", "swapaxes"):
            a, b = args[0] % x.ndim - x.ndim, args[1] % x.ndim - x.ndim
            if a == -1 or b == -1:
                return None
            heads = b if heads == a else a if heads == b else heads
        elif heads is not None or y.ndim < 2 or x.shape[-1] not in (y.shape[-1], y.shape[-2] * y.shape[-1]):
            return None
        elif y.shape[-1] != x.shape[-1]:
            heads = -2
        return Due([Part(y, norm, heads)], self.dtype)

    def joins_along(self, axis: int) -> bool:
        is_free = len(self.parts) == 1 or axis == self.axis
        return is_free and -len(self.shape) <= axis < -1 and all(part.heads != axis for part in self.parts)

    def span(self, index: Any) -> tuple[int, int, int] | None:
        """Gives the axis, the start and the stop of an index that takes one run of unrotated tokens."""
        shape, index = self.shape, index if type(index) is tuple else (index,)
        if self.form is not None or not all(isinstance(x, slice) and x.step is None for x in index):
            return None
        cut = [axis for axis, x in enumerate(index) if x.start is not None or x.stop is not None]
        if len(cut) != 1 or not self.joins_along(cut[0] - len(shape)):
            return None
        size, given = shape[cut[0]], index[cut[0]]
        bounds = [0 if given.start is None else given.start, size if given.stop is None else given.stop]
        if any(isinstance(x, Tensor) for x in bounds):
            return None
        start, stop = [max(size + x, 0) if x < 0 else min(x, size) for x in bounds]
        return (cut[0] - len(shape), start, stop) if start < stop else None

    def cut(self, axis: int, start: int, stop: int) -> "Due":
        parts = []
        for part in self.parts:
            length = part.x.shape[axis]
            first, last = max(start, 0), min(stop, length)
            if first < last:
                parts.append(Part(part.x.narrow(axis, first, last - first), part.norm, part.heads))
            start, stop = start - length, stop - length
        return Due(parts, self.dtype, axis)


def joined(runs: Sequence[Due], axis: int) -> Due | None:
    first, device = runs[0], runs[0].parts[0].x.device
    for run in runs:
        if not run.joins_along(axis) or (run.dtype, run.parts[0].x.device) != (first.dtype, device):
            return None
        if _without(run.shape, axis) != _without(first.shape, axis):
            return None
    result = Due([part for run in runs for part in run.parts], first.dtype, axis)
    return result if result.form is None or result.fits(result.form) else None


def _without(shape: Sequence[int], axis: Any) -> tuple[int, ...]:
    return (*shape[:axis], *shape[axis + 1 :])
