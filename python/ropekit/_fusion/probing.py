"""Runs a probe once for each question, apart from whatever the caller has turned on."""

from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor

from ropekit._torch import internals

T = TypeVar("T")
_MOST_ANSWERS = 4096


def remembered(probe: Callable[..., T]) -> Callable[..., T]:
    """Caches a function of plain values. torch.compile calls it while tracing, and keeps only its result."""
    answers: dict[Hashable, T] = {}

    def isolated(*question: Hashable) -> T:
        with internals.without_modes(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
            return torch.no_grad()(probe)(*question)

    def answer(*question: Hashable) -> Any:
        key = tuple(map(identity, question))
        if (found := answers.get(key, answers)) is answers:
            if len(answers) >= _MOST_ANSWERS:
                answers.clear()
            found = answers[key] = torch.compiler.disable(isolated)(*question)
        return found

    return torch.compiler.assume_constant_result(answer)  # type: ignore[no-any-return]


def identity(value: Hashable) -> Hashable:
    """A function that is defined inside a method is a new object on each call, but does the same."""
    if type(value) is FunctionType and value.__closure__ is None:
        return value.__code__, id(value.__globals__), *map(id, value.__defaults__ or ())
    return value


def noise(shape: tuple[int, ...], generator: torch.Generator, dtype: torch.dtype = torch.float32) -> Tensor:
    """Gives values of any dtype, without touching torch's random state. Integers may be used as indices."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    return (torch.arange(torch.Size(shape).numel()) % 2).view(shape).to(dtype)
