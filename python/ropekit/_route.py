"""How a method's arguments reach its operation's table.

A call runs directly, unless torch must see it: then it goes through the operation's torch op, whose kernel
runs the same table. Checking arguments in Python takes several times as long as rotating one token, so the
methods that a decoder calls for every layer first offer theirs to the binding, just as they were given.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from sys import modules
from typing import Any, Protocol

from numpy import ndarray
from numpy.typing import NDArray

from ropekit import _core, _dlpack_library
from ropekit._flatten import flatten
from ropekit._operations import OPERATIONS, Arguments, Operation, describe_argument
from ropekit._rope_base import RopeBase


class Library(Protocol):
    """What a call needs from the library that its arrays belong to. Two modules provide it."""

    def call(self, operation: Operation, rope: RopeBase, arguments: Arguments) -> Sequence[Any]:
        """Runs an operation, and returns its outputs. It may change `arguments`."""

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        """Allocates an array on the device of `like`, or a NumPy array if that is None."""

    def copy_to(self, like: Any, values: NDArray[Any]) -> Any:
        """Gives a NumPy array's values in an array on the device of `like`."""

    def on_stream(self, like: Any, stream: int | None) -> AbstractContextManager[object]:
        """Returns a context in which the library allocates and reads on `stream`, if it can be told to."""


def library_of(arrays: Sequence[object]) -> Library:
    """Returns torch's Library if any of the arrays is a tensor. It never imports torch itself."""
    torch = modules.get("torch")
    for array in () if torch is None else arrays:
        if array is not None and isinstance(array, modules["torch"].Tensor):
            # Keeping the module in a global would be faster. But torch.compile guards on the globals that it
            # reads, so a first call that is compiled would break its own guard.
            import ropekit._torch.library

            return ropekit._torch.library
    return _dlpack_library


def call(
    name: str, rope: RopeBase, given: Mapping[str, object], options: Mapping[str, object]
) -> Sequence[Any]:
    """Checks a method's arguments, runs the operation of that name, and returns its outputs."""
    operation = OPERATIONS[name]
    arguments = flatten(operation, given, options)
    return library_of([arguments.get(row) for row in operation.operands]).call(operation, rope, arguments)


class Method:
    """Does what `call` does, for a method that passes its arguments as a tuple, which is quicker.

    The tuple follows the method's signature, and then has the arguments that `extra` names.
    """

    def __init__(self, name: str, method: Callable[..., object], *extra: str) -> None:
        _, *own, _ = inspect.signature(method).parameters  # This leaves out `self` and `options`.
        self.name, self.names = name, (*own, *extra)
        operation = OPERATIONS[name]
        arguments = [describe_argument(each, operation.rows) for each in self.names]
        self.call_directly = _core.direct_call(operation.native, arguments, operation.options)

    def call(self, rope: RopeBase, given: tuple[object, ...], options: Any) -> Sequence[Any]:
        # torch.compile cannot trace into the binding.
        if (
            type(given[0]) is ndarray
            or (compiler := modules.get("torch.compiler")) is None
            or not compiler.is_dynamo_compiling()
        ):
            outputs = self.call_directly(rope._native, given, options)
            if outputs is not None:
                return outputs
        return call(self.name, rope, dict(zip(self.names, given, strict=True)), options)
