"""Runs a probe once for each question, apart from whatever the caller has turned on."""

from collections.abc import Callable, Hashable
from types import FunctionType, SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor

from ropekit._torch import compiler_internals

T = TypeVar("T")
_MOST_ANSWERS = 4096
# torch.compile cannot look inside a constant result. So that is a name, and the answer is found here.
_TRACED = SimpleNamespace()


def remembered(probe: Callable[..., T], context: Callable[..., Hashable] = lambda *_: ()) -> Callable[..., T]:
    """Caches a function of plain values. torch.compile calls it while tracing, and keeps only its result.

    Args:
        context: Takes the same values, and gives whatever else the answer depends on.
    """
    answers: dict[Hashable, T] = {}

    def isolated(*question: Hashable) -> T:
        with (
            compiler_internals.outside_the_trace(),
            torch.device("cpu"),
            torch.autocast("cpu", enabled=False),
        ):
            return torch.no_grad()(probe)(*question)

    def answer(*question: Hashable) -> Any:
        key = *map(identity, question), context(*question)
        if (found := answers.get(key, answers)) is answers:
            if len(answers) >= _MOST_ANSWERS:
                answers.clear()
            found = answers[key] = torch.compiler.disable(isolated)(*question)
        return found

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def name_of_answer(*question: Hashable) -> str:
        found = answer(*question)
        setattr(_TRACED, name := f"at_{id(found)}", found)
        return name

    def ask(*question: Hashable) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return getattr(_TRACED, name_of_answer(*question))
        return answer(*question)

    return ask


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
