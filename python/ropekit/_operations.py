"""What each operation takes. All of it is read from the operation's table, which is in python/binding/."""

from collections.abc import Sequence
from types import NoneType
from typing import Any, Literal, NamedTuple

from ropekit import _core
from ropekit._arguments import LayerNorm, PagedCache, RmsNorm, RunOptions

# A call's checked values, by the names of their rows. One that is absent is left out. It may hold "stream".
Arguments = dict[str, Any]

# What the binding assumes for a scalar that is left out. For any other type, that is None.
ZEROS = {"bool": False, "int": 0, "SymInt": 0, "float": 0.0, "str": ""}

# The classes of an argument that has fields, and what an error calls them, by the last word of its name.
_RECORDS: dict[str, tuple[tuple[type, ...], str]] = {
    "norm": ((RmsNorm, LayerNorm, NoneType), "an RmsNorm or a LayerNorm"),
    "cache": ((PagedCache,), "a PagedCache"),
}


class Parameter(NamedTuple):
    """One row of an operation's table.

    Attributes:
        name: Its key in Arguments, and its name in the torch op.
        type: Its type in the op's schema, such as "Tensor?" or "bool".
        role: The op takes a "read" or a "written" argument, and returns a "result". The binding writes a
            "hidden" argument, which the op does not take.
        has_default: Whether the op's schema gives it a default.
        like: For an output that is allocated unless it is given, the row whose shape and dtype it has.
        source: Where a method's caller gives it, such as "slots", "cache.k_scale" or "out.0".
        label: What error messages call it.
        takes_none: Whether the caller may give None. A scalar that may be None may not be zero.
    """

    name: str
    type: str
    role: Literal["read", "written", "result", "hidden"] = "read"
    has_default: bool = False
    like: str = ""
    source: str = ""
    label: str = ""
    takes_none: bool = False


class Argument(NamedTuple):
    """One argument of a method: the forms that it may have, and the rows that each form fills.

    Attributes:
        takes_none: Whether it may be None, which fills no row.
        array: The row that it fills if it is an array.
        scalar: The row that it fills if it is a scalar.
        items: The rows that its items fill if it is a tuple.
        records: Each class that it may have, with the name and the row of each field.
        expected: What an error calls those classes.
    """

    takes_none: bool
    array: Parameter | None
    scalar: Parameter | None
    items: tuple[Parameter, ...]
    records: tuple[tuple[type, tuple[tuple[str, Parameter], ...]], ...]
    expected: str


def describe_argument(name: str, rows: Sequence[Parameter]) -> Argument:
    """An argument that fills none of the rows can only be None."""
    whole = [row for row in rows if row.source == name]
    parts = {row.source.partition(".")[2]: row for row in rows if row.source.startswith(f"{name}.")}
    items = tuple(parts.pop(key) for key in sorted(parts) if key.isdigit())
    classes, expected = _RECORDS[name.rpartition("_")[2]] if parts else ((), "")
    return Argument(
        takes_none=NoneType in classes if classes else all(row.takes_none for row in whole),
        array=next((row for row in whole if row.type.startswith("Tensor")), None),
        scalar=next((row for row in whole if not row.type.startswith("Tensor")), None),
        items=items,
        records=tuple((each, _fields_of(each, parts)) for each in classes if each is not NoneType),
        expected=expected,
    )


def _fields_of(record: type, parts: dict[str, Parameter]) -> tuple[tuple[str, Parameter], ...]:
    return tuple((field, row) for field, row in parts.items() if field in record.__annotations__)


class Operation:
    """One function of the C API, as Python calls it.

    Attributes:
        name: Its name, which is also that of its torch op, if it has one.
        native: The binding's object, which runs its table.
        rows: The rows of that table, in order.
        outputs: Those that have a `like`. A call returns their values.
        operands: The names of the arrays that decide which library a call belongs to.
        arguments: What a method may pass, by name.
        options: The same for the keywords of RunOptions. `stream` is no row, since an op uses torch's own.
        call_directly: Runs it on Arguments, or returns None if they need torch's dispatcher.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.native = _core.operations[name]
        self.rows = rows = tuple(map(Parameter._make, self.native.parameters()))
        self.outputs = tuple(row for row in rows if row.like)
        self.operands = tuple(
            row.name
            for row in rows
            if row.label in ("q", "k", "x") or (row.role == "written" and row.name != "fault")
        )
        names = dict.fromkeys(row.source.partition(".")[0] for row in rows)
        self.arguments = {name: describe_argument(name, rows) for name in names}
        self.options = {name: self.arguments[name] for name in RunOptions.__annotations__ if name != "stream"}
        self.call_directly = _core.direct_call_on_rows(self.native)


OPERATIONS = {name: Operation(name) for name in _core.operations}
