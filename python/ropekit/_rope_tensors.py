"""Gives every Rope the tensor of its bytes that the torch ops take, without making anyone import torch.

torch.compile can only read a tensor that is there before tracing, so none is made on first use. Ropes that
are older than the import of ropekit.torch get theirs then, and later ones at birth.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from ropekit._rope import Rope

_ropes: WeakValueDictionary[int, Rope] = WeakValueDictionary()
_make: Callable[[bytes], object] | None = None


def enrol(rope: Rope) -> None:
    _ropes[id(rope)] = rope  # First, so that another thread's `supply` cannot miss it.
    if _make is not None:
        rope._tensor = _make(rope.to_bytes())


def supply(make: Callable[[bytes], object]) -> None:
    global _make
    _make = make
    for reference in _ropes.valuerefs():
        if (rope := reference()) is not None:
            enrol(rope)
