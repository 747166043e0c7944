"""What a call needs from its arrays' library: torch has its own route, and all others share one."""

from __future__ import annotations

from contextlib import AbstractContextManager
from sys import modules
from typing import TYPE_CHECKING, Any, Protocol

from numpy import ndarray

from ropekit import _dlpack_library

if TYPE_CHECKING:
    from ropekit._arguments import Run
    from ropekit._rope import Rope


class Library(Protocol):
    def rotate_(self, rope: Rope, q: Any, k: Any, positions: Any) -> None:
        """The plain rotation. A decoder calls it for every layer and token, so it has a short path."""

    def write(self, operation: str, rope: Rope, arguments: tuple[Any, ...], run: Run) -> None:
        """Any operation that works in place, by its name in the binding."""

    def rotate(
        self, rope: Rope, q: Any, k: Any, positions: tuple[Any, ...], table: Any, inverse: bool, run: Run
    ) -> tuple[Any, Any]: ...

    def permute(self, rope: Rope, x: Any, to_interleaved: bool, axis: int, run: Run) -> Any: ...

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        """An array on the device of `like`, or a NumPy array if that is None."""

    def on_stream(self, like: Any, stream: int | None) -> AbstractContextManager[object]:
        """Has the library allocate and read on that stream."""


def library_of(a: object, b: object = None, c: object = None, d: object = None) -> Library:
    """Torch's if any of the arrays that a call writes is a tensor. Nothing here imports torch."""
    if type(a) is ndarray and (b is None or type(b) is ndarray) and c is d is None:
        return _dlpack_library  # Finding that something is not a tensor takes torch 0.3 us.
    torch = modules.get("torch")
    if torch is not None and (
        type(a) is torch.Tensor or any(isinstance(x, torch.Tensor) for x in (a, b, c, d))
    ):
        # Under torch.compile, a remembered module would be a guard that this very import breaks.
        import ropekit._torch_library

        return ropekit._torch_library
    return _dlpack_library
