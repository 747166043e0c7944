"""How a method's arguments reach its operation's table.

A call runs directly, unless torch must see it: then it goes through the operation's torch op, whose kernel
runs the same table. Checking arguments in Python takes several times as long as rotating one token, so a
method first offers them to the binding, just as they were given.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from sys import modules
from typing import Any, Protocol

from numpy import ndarray
from numpy.typing import NDArray

from ropekit import _core, _dlpack_library
from ropekit._flatten import flatten
from ropekit._operations import OPERATIONS, RECORDS, Arguments, Operation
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


def library_of(arrays: Iterable[object]) -> Library:
    """Returns torch's Library if any of the arrays is a tensor. It never imports torch itself."""
    if (torch := modules.get("torch")) is None:
        return _dlpack_library
    for array in arrays:
        if array is not None and isinstance(array, torch.Tensor):
            # Keeping the module in a global would be faster. But torch.compile guards on the globals that it
            # reads, so a first call that is compiled would break its own guard.
            import ropekit._torch.library

            return ropekit._torch.library
    return _dlpack_library


class Method:
    """Runs an operation on a method's arguments, which come as a tuple in the order of `names`."""

    def __init__(self, operation: str, *names: str) -> None:
        self.operation = OPERATIONS[operation]
        self.arguments = self.operation.describe(names)
        # Each norm's place and name, its operand's place, and where that operand goes if it is only read.
        at = {name: index for index, name in enumerate(names)}
        self.norms = tuple(
            (at[f"{x}_norm"], f"{x}_norm", at[x], at.get(f"{x}_in", at[x]))
            for x in "qkv"
            if f"{x}_norm" in at
        )
        self.call_directly = _core.direct_call(
            self.operation.native, self.arguments, self.operation.options, RECORDS
        )

    def flatten(self, given: tuple[object, ...], options: Any) -> Arguments:
        return flatten(self.arguments, given, self.operation.options, options)

    def call(self, rope: RopeBase, given: tuple[object, ...], options: Any) -> Sequence[Any]:
        """Returns the operation's outputs. One is None if its input is."""
        # torch.compile cannot trace into the binding.
        if (
            type(given[0]) is ndarray
            or (compiler := modules.get("torch.compiler")) is None
            or not compiler.is_dynamo_compiling()
        ):
            call_directly = self.call_directly
            try:
                outputs = call_directly(rope._native, given, options)
            except TypeError:  # Nothing has run. The dtype may be one that its Library finds a back end for.
                outputs = None
            if outputs is not None:
                return outputs
        if self.norms and (with_records := self._with_records_of_norms(rope, given)) is not None:
            return self.call(rope, with_records, options)
        operation, rows = self.operation, self.flatten(given, options)
        return library_of(map(rows.get, operation.operands)).call(operation, rope, rows)

    def _with_records_of_norms(self, rope: RopeBase, given: tuple[object, ...]) -> tuple[object, ...] | None:
        """Replaces each of torch's norm modules by our record of it, or gives None if there are none."""
        values = None
        for index, name, operand, read_only in self.norms:
            norm: Any = given[index]
            if norm is not None and "torch" in modules and isinstance(norm, modules["torch"].nn.Module):
                import ropekit._torch.norms

                values = values or list(given)
                x = given[read_only if given[operand] is None else operand]
                values[index] = ropekit._torch.norms.record_of(name, norm, x, rope._properties.head_dim)
        return None if values is None else tuple(values)


def arguments_of(method: Callable[..., object]) -> list[str]:
    """Lists the names in a method's signature, without `self` and `options`."""
    return list(inspect.signature(method).parameters)[1:-1]
