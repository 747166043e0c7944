"""What a call needs from its arrays' library: torch has its own route, and all others share one."""

from __future__ import annotations

from contextlib import AbstractContextManager
from sys import modules
from typing import TYPE_CHECKING, Any, Protocol

from ropekit import _dlpack_library

if TYPE_CHECKING:
    from ropekit._arguments import Run
    from ropekit._rope import Rope


class Library(Protocol):
    def rotate_quickly(self, rope: Rope, q: Any, k: Any, positions: Any) -> bool:
        """Does the plain rotation in place if there is a short path for it, and says whether it did."""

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
    torch = modules.get("torch")
    if torch is not None and (
        type(a) is torch.Tensor or any(isinstance(x, torch.Tensor) for x in (a, b, c, d))
    ):
        # Under torch.compile, a remembered module would be a guard that this very import breaks.
        import ropekit._torch_library

        return ropekit._torch_library
    return _dlpack_library
