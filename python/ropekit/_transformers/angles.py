"""A rotation, and the tables of it that a model expects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor

from ropekit._fusion.kernel import kernel_runs_on
from ropekit._rope import Rope

# What a rotary module returns: the cosines and the sines, or one complex tensor.
Tables = Tensor | tuple[Tensor, ...]


@dataclass(frozen=True)
class Rotation:
    """The angles of a rotary slice. Its fields are plain values, which torch.compile can read."""

    inv_freq: tuple[float, ...]
    attention_factor: float
    pair_axis: tuple[int, ...]
    axes: int
    rope: Rope

    @classmethod
    def of(cls, inv_freq: Sequence[float], attention_factor: float, pair_axis: Sequence[int]) -> Self:
        rope = Rope(
            2 * len(inv_freq),
            pairing="split_half",
            inv_freq=inv_freq,
            attention_factor=attention_factor,
            pair_axis=pair_axis if any(pair_axis) else None,
        )
        return cls(tuple(inv_freq), attention_factor, tuple(pair_axis), max(pair_axis) + 1, rope)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Every format of pickle holds these three fields, and the others follow from them."""
        vars(self).update(vars(self.of(state["inv_freq"], state["attention_factor"], state["pair_axis"])))

    @property
    def rotary_dim(self) -> int:
        return 2 * len(self.inv_freq)

    def cos_sin(self, ids: Tensor, threads: int | None = None) -> Tensor:
        """Gives `[2, batch, seq, pairs]` for `[axes, batch, seq]` ids, times the attention factor."""
        if ids.is_floating_point() or not kernel_runs_on(ids):
            by_axis = [
                [x if owner == axis else 0.0 for x, owner in zip(self.inv_freq, self.pair_axis, strict=True)]
                for axis in range(self.axes)
            ]
            frequencies = torch.tensor(by_axis, dtype=torch.float64, device="cpu")
            return cos_sin_in_float64(ids[: self.axes], frequencies, self.attention_factor)
        # The pair (1, 0) turns into (cos, sin).
        ones = ids.new_ones((*ids.shape[1:], 1, len(self.inv_freq)), dtype=torch.float32)
        positions = ids[: self.axes] if self.axes > 1 else ids[0]
        turned, _ = self.rope.apply(torch.cat([ones, 0 * ones], -1), None, positions, threads=threads)
        return torch.unflatten(turned[:, :, 0], -1, (2, -1)).movedim(2, 0)


def in_float64(x: Tensor) -> Tensor:
    """Apple's GPUs have no float64, so their tensors move to the CPU."""
    return (x.cpu() if x.device.type == "mps" else x).double()


def angles_at(ids: Tensor, frequencies: Tensor) -> Tensor:
    """Gives float64 `[batch, seq, pairs]`, from `[axes, batch, seq]` ids and `[axes, pairs]` frequencies."""
    positions = in_float64(ids)
    return (positions[..., None] * frequencies.to(positions.device)[:, None, None]).sum(0)


def cos_sin_in_float64(ids: Tensor, frequencies: Tensor, attention_factor: float | Tensor) -> Tensor:
    """Serves the calls that the kernel cannot, such as those whose frequencies only the device knows."""
    angles = angles_at(ids, frequencies)
    return torch.stack([angles.cos(), angles.sin()]) * attention_factor


@dataclass(frozen=True)
class Layout:
    """How a rotary module arranges its tables."""

    parts: Literal["cos_sin", "sin_cos", "complex"]
    # With pairs a and b, the columns are ab, abab or aabb.
    columns: Literal["once", "tiled", "doubled"]

    def read(self, tables: Tables) -> Tensor:
        """Stacks the cosines and the sines, with one column for each pair."""
        cos, sin = (tables.real, tables.imag) if isinstance(tables, Tensor) else tables
        cos_sin = torch.stack([sin, cos] if self.parts == "sin_cos" else [cos, sin])
        if self.columns == "once":
            return cos_sin
        return cos_sin[..., : cos.shape[-1] // 2] if self.columns == "tiled" else cos_sin[..., ::2]

    def write(self, cos_sin: Tensor, like: Tensor) -> Tables:
        """Undoes `read`, with the shape, the dtype and the device of `like`."""
        cos, sin = cos_sin.unbind()
        if self.columns == "tiled":
            cos, sin = torch.cat([cos, cos], -1), torch.cat([sin, sin], -1)
        elif self.columns == "doubled":
            cos, sin = cos.repeat_interleave(2, -1), sin.repeat_interleave(2, -1)
        cos, sin = cos.reshape(like.shape), sin.reshape(like.shape)
        if self.parts == "complex":
            return torch.complex(cos, sin).to(like)
        cos, sin = (x.to(like, copy=True, memory_format=torch.contiguous_format) for x in (cos, sin))
        return (cos, sin) if self.parts == "cos_sin" else (sin, cos)


def each_table(tables: Tables) -> tuple[Tensor, ...]:
    return (tables,) if isinstance(tables, Tensor) else tuple(tables)
