"""Turns the rows of an operation's table into what a torch op needs to know about its arguments."""

import json
import string
from collections.abc import Sequence
from typing import Any

import torch

from ropekit._operations import ZEROS, Arguments, Parameter


class Schema:
    """An op's arguments and results. `str(schema)` is the text that torch takes.

    Attributes:
        name: The op's name under `torch.ops.ropekit`.
        overload: The name of this form of it.
        rows: The rows that it was made from.
        defaults: Each argument's name, in order, with the value that stands for leaving it out.
        tensors: The names of the tensor arguments.
        tensor_set: The same, in a form that torch.compile guards with one comparison.
        written: The names of those that the op writes.
        results: The rows of the tensors that it returns.
        reports_faults: Whether it also returns a fault word, which it fills if `report_faults` is true. An op
            with a gradient may write no input, so it cannot take the caller's own fault word.
    """

    def __init__(self, name: str, rows: Sequence[Parameter], overload: str = "default") -> None:
        self.name = name
        self.overload = overload
        self.rows = tuple(rows)
        self._arguments = tuple(row for row in rows if row.role in ("read", "written"))
        self.defaults: Arguments = {row.name: ZEROS.get(row.type) for row in self._arguments}
        self.tensors = tuple(row.name for row in self._arguments if row.type.startswith("Tensor"))
        self.tensor_set = frozenset(self.tensors)
        self.written = tuple(row.name for row in self._arguments if row.role == "written")
        self.results = tuple(row for row in rows if row.role == "result")
        self.reports_faults = "report_faults" in self.defaults

    @property
    def full_name(self) -> str:
        return self.name if self.overload == "default" else f"{self.name}.{self.overload}"

    @property
    def op(self) -> Any:
        """The registered op."""
        return getattr(getattr(torch.ops.ropekit, self.name), self.overload)

    def by_name(self, values: Sequence[object]) -> Arguments:
        """Names the values that a kernel was given. The dispatcher leaves out defaults at the end."""
        return dict(zip(self.defaults, values, strict=False))

    def __str__(self) -> str:
        # Each written tensor needs a letter of its own. The fault word has z in every op.
        others = [name for name in self.written if name != "fault"]
        letters = dict(zip(others, string.ascii_lowercase, strict=False)) | {"fault": "z"}
        arguments = []
        for row in self._arguments:
            kind = row.type
            if row.role == "written":
                kind = kind.replace("Tensor", f"Tensor({letters[row.name]}!)")
            default = self.defaults[row.name]
            shown = json.dumps(default) if isinstance(default, str) else default
            arguments.append(f"{kind} {row.name}={shown}" if row.has_default else f"{kind} {row.name}")
        returns = ["Tensor"] * (len(self.results) + self.reports_faults)
        return f"{self.full_name}({', '.join(arguments)}) -> ({', '.join(returns)})"
