"""The inputs that every contender rotates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ropekit import Pairing

HEADS = (32, 8)  # Of Q and of K, as in Llama 3 8B.
THETA = 5e5
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Case:
    device: str
    pairing: Pairing
    dtype: str
    tokens: int
    head_dim: int = 128

    @property
    def label(self) -> str:
        return f"{self.dtype}, {self.tokens:,} tokens"


class Prepared(NamedTuple):
    """A rotation with its tables and buffers made: `call` is what is timed, and it fills `outputs`."""

    call: Callable[[], object]
    outputs: Sequence[Tensor]


class Workload:
    """Q and K, each `[tokens, heads, head_dim]`, at consecutive positions from `start`."""

    def __init__(self, case: Case, start: int = 0) -> None:
        self.case = case
        self.positions = torch.arange(start, start + case.tokens, device=case.device)
        generator = torch.Generator(case.device).manual_seed(0)
        size = case.tokens * sum(HEADS) * case.head_dim
        self._original = torch.randn(size, generator=generator, device=case.device).to(DTYPES[case.dtype])
        self.storage = self._original.clone()
        self.originals, self.inputs = self._split(self._original), self._split(self.storage)
        # Shared by the contenders that cannot work in place, so that none is charged for an allocation.
        self.spare_storage = torch.zeros_like(self.storage)
        self.spares = self._split(self.spare_storage)

    def restore(self) -> None:
        self.storage.copy_(self._original)

    def table(self) -> tuple[Tensor, Tensor]:
        """Cosines and sines, `[tokens, head_dim / 2]`, from f32 angles, as model code makes them."""
        exponents = torch.arange(0, self.case.head_dim, 2, device=self.case.device) / self.case.head_dim
        angles = torch.outer(self.positions.float(), 1 / THETA**exponents)
        return angles.cos(), angles.sin()

    def _split(self, storage: Tensor) -> list[Tensor]:
        tokens, head_dim = self.case.tokens, self.case.head_dim
        parts = storage.split([tokens * heads * head_dim for heads in HEADS])
        return [part.view(tokens, -1, head_dim) for part in parts]
