"""Checks a method's arguments, and turns them into the rows of its operation.

Each refusal of an argument's type or form is here, and what a value means is left to the C API. Plain values
need no check, so the binding's direct route reads those itself. This code is what torch.compile traces.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ropekit._operations import RECORDS, ZEROS, Argument, Arguments, Target
from ropekit._scalars import flag, int32, integer, may_be_symbolic, optional, real, text, wrong_type

_CONVERTERS: dict[str, Callable[[str, object], object]] = {
    "bool": flag,
    "int": int32,
    "SymInt": integer,
    "float": real,
    "float?": real,
    "str": text,
}


def flatten(
    arguments: Sequence[Argument],
    given: Sequence[object],
    keywords: Mapping[str, Argument],
    options: Mapping[str, object],
) -> Arguments:
    """`given` are the values of a method's `arguments`, and `options` are those of some of its `keywords`."""
    rows: Arguments = {}
    for index, value in enumerate(given):
        if value is not None or not arguments[index][1]:
            _fill(rows, arguments[index], value)
    for name, value in options.items():
        if name in keywords:
            _fill(rows, keywords[name], value)
        elif name != "stream":
            raise TypeError(
                f"unexpected keyword argument {name!r}; besides its own arguments, a call takes "
                "threads, backend, stream, fault and dependent_launch"
            )
        elif value is not None:
            rows[name] = _stream_address(value)
    return rows


def _fill(rows: Arguments, argument: Argument, value: object) -> None:
    name, _, array, scalar, items, record, fields = argument
    if scalar and (not array or _is_integer(name, value)):
        _store(rows, scalar, value)
    elif items and (not array or isinstance(value, (tuple, list))):
        _fill_items(rows, name, items, value)
    elif array:
        _store(rows, array, value)
    else:
        classes, expected = RECORDS[record]
        for index, each in enumerate(classes):
            if isinstance(value, each):
                for field, target in fields[index]:
                    _store(rows, target, getattr(value, field))
                return
        raise wrong_type(name, value, expected)


def _fill_items(rows: Arguments, name: str, items: tuple[Target, ...], value: object) -> None:
    meaning = f"({', '.join([row for row, _, _, _ in items])})"
    if not isinstance(value, (tuple, list)):
        raise wrong_type(name, value, f"a tuple: {meaning}")
    if len(value) != len(items):
        raise ValueError(f"{name} has {len(value)} entries, but must be {meaning}")
    for (row, _, _, takes_none), item in zip(items, value, strict=True):
        if item is not None:
            rows[row] = item
        elif not takes_none:
            raise TypeError(f"{name} holds None, but must be {meaning}")


def _store(rows: Arguments, target: Target, value: object) -> None:
    row, row_type, label, takes_none = target
    if value is None and takes_none:
        return
    if row_type not in _CONVERTERS:
        rows[row] = value  # An array is checked when it is exported.
    elif takes_none:
        rows[row] = optional(label, value, _CONVERTERS[row_type], ZEROS[row_type])
    else:
        rows[row] = _CONVERTERS[row_type](label, value)


def _is_integer(name: str, value: object) -> bool:
    """Tells apart the two forms of an argument that is an integer or an array."""
    if isinstance(value, (int, np.integer)):
        return True
    if hasattr(value, "__dlpack__"):
        return False
    if not may_be_symbolic(value):
        raise wrong_type(name, value, "an integer or an array")
    return True


def _stream_address(stream: object) -> int:
    address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(address, bool) or not isinstance(address, int):
        raise wrong_type("stream", stream, "a torch or CuPy stream, or a stream's address")
    if not 0 <= address < 2**64:
        raise ValueError(f"stream is {address}, which is not an address")
    return address
