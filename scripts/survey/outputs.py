"""Collects a model's outputs, and measures how much a patch has changed them."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

# The largest change in an output or a gradient, as a share of its largest value. The stock angles are rounded
# to float32.
TOLERANCE = 1e-4


def tensors_in(output: object) -> Iterator[Tensor]:
    if isinstance(output, Tensor) and output.is_floating_point():
        yield output
    elif isinstance(output, (Mapping, tuple, list)):
        for value in output.values() if isinstance(output, Mapping) else output:
            yield from tensors_in(value)


def change(got: list[Tensor], want: list[Tensor]) -> float:
    """Looks only where the stock output is finite, since a model may mask with infinities."""
    pairs = [(a[b.isfinite()], b[b.isfinite()]) for a, b in zip(got, want, strict=True) if b.isfinite().any()]
    shares = [(a - b).abs().max() / b.abs().max().clamp(min=1e-30) for a, b in pairs]
    return float(torch.stack(shares).max())
