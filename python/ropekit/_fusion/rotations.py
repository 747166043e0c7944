"""Finds what a function such as `apply_rotary_emb` does to the channels of a head, by calling it."""

import builtins
import dis
import inspect
import logging
import math
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from ropekit._fusion.probing import noise, remembered
from ropekit._model import Pairing
from ropekit._rope import Rope

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_LONGEST_SLICE = 512  # The most channels that a Rope turns in one head.
_USUAL_HEAD = 128
REPORTED: set[str] = set()


class Call(NamedTuple):
    """A call of a rotating function. Its first values are the operands, and its last ones have `keywords`."""

    function: Callable[..., Any]
    values: tuple[Any, ...]
    keywords: tuple[str, ...]

    def run(self, operands: Sequence[Tensor] = ()) -> Any:
        """Makes the call, with these operands in the place of its own."""
        values = (*operands, *self.values[len(operands) :])
        count = len(values) - len(self.keywords)
        return self.function(*values[:count], **dict(zip(self.keywords, values[count:], strict=True)))

    def turn(self, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
        results = self.run([x.clone(memory_format=torch.contiguous_format) for x in operands])
        return tuple(results) if len(operands) > 1 else (results,)


class Form(NamedTuple):
    """What a function does to operands of one shape, whatever its tables hold.

    Attributes:
        rope: Makes the calls.
        head_dim: The Rope's, which torch.compile cannot read. The last axis may hold several heads.
        channels: The slice of a head that has each pair's first channel, and the one that has its second.
        shared: For each other axis, whether the angles are the same all along it.
        dtypes: Those of the results, one for each operand.
    """

    rope: Rope
    head_dim: int
    channels: tuple[tuple[int, int, int], ...]
    shared: tuple[bool, ...]
    dtypes: tuple[torch.dtype, ...]

    def halves(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Gives views of each pair's first and second channel, as `[..., heads in the last axis, pairs]`."""
        heads = x.unflatten(-1, (-1, self.head_dim))
        return heads[..., slice(*self.channels[0])], heads[..., slice(*self.channels[1])]

    def one_head(self, like: Tensor, unit: int | None = None) -> Tensor:
        """Gives an operand with one entry along each shared axis.

        Its pairs are all (1, 0) if `unit` is 0, all (0, 1) if it is 1, and otherwise all different.
        """
        index = torch.arange(like.shape[-1], device=like.device)
        if unit is None:
            head = (1.7 * index.float()).cos()
        else:
            start, stop, step = self.channels[unit]
            index = index % self.head_dim - start
            head = ((index >= 0) & (index < stop - start) & (index % step == 0)).float()
        return head.expand(*[1 if same else like.shape[axis] for axis, same in enumerate(self.shared)], -1)

    def reproduces(self, x: Tensor, theirs: Tensor, columns: Sequence[Sequence[Tensor]]) -> Tensor:
        """Says whether `theirs` is `x` with each pair times a matrix of these columns, but for rounding."""
        (first, second), share, checks = self.halves(x), 4 * torch.finfo(theirs.dtype).eps, []
        for row, half in enumerate(self.halves(theirs)):
            a, b = first * columns[0][row], second * columns[1][row]
            checks.append(((a + b - half).abs() <= share * (a.abs() + b.abs())).all())
        start, stop = self.channels[0][0], self.channels[1][1]
        if stop - start < self.head_dim:
            is_kept = theirs == x
            checks += [is_kept[..., :start].all(), is_kept[..., stop:].all()]
        return torch.stack(checks).all()


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, (tuple, list)):
        return [x for entry in value for x in tensors_in(entry)]
    return [value] if isinstance(value, Tensor) else []


def report(function: object, reason: str) -> None:
    """Says once why a function is left to run."""
    if not torch.compiler.is_compiling():
        name = getattr(function, "__name__", type(function).__name__)
        if (message := f"{name} is not fused, and runs as before: {reason}") not in REPORTED:
            REPORTED.add(message)
            logging.getLogger("ropekit").warning(message)


def form_of(call: Call) -> Form | None:
    """Probes a function with arguments like these, on a few tokens. Gives None if it is no rotation."""
    if not _holds_nothing(call.function):
        report(call.function, "it is a method or a module with a state, which a probe could disturb")
        return None
    # An axis of channels or heads may have the size of one of tokens by chance. So a second try keeps the
    # sizes that could be such.
    for is_last_try in (False, True):
        arguments = _describe(call.values, _token_counts(call.values, is_last_try))
        if (form := _probe(call.function, call.keywords, arguments, is_last_try)) is not None:
            return form
    return None


def _holds_nothing(function: object) -> bool:
    """The `kernels` package wraps a plain function in a module."""
    if not isinstance(function, nn.Module):
        return isinstance(function, FunctionType)
    held = [value for name, value in function.__dict__.items() if name != "training"]
    return not any(value if isinstance(value, (dict, set)) else value is not None for value in held)


def _token_counts(values: tuple[Any, ...], without_divisors: bool) -> list[int]:
    """Lists the sizes that may change from call to call: the batch's, and those that a table has too."""
    shape, counts = values[0].shape, []
    tables = tensors_in(values[2:]) or tensors_in(values[1:])  # The second value may be another operand.
    for axis, size in enumerate(shape[:-1]):
        is_fixed = size == 1 or (without_divisors and size <= _USUAL_HEAD and shape[-1] % size == 0)
        if not is_fixed and (axis == 0 or any(size == other for x in tables for other in x.shape)):
            counts.append(size)
    return counts


def _describe(value: object, token_counts: list[int]) -> tuple[Any, ...]:
    """Gives a value's kind and what is needed to make one like it, with small counts of tokens."""
    if isinstance(value, Tensor):
        shape = [_shrunk(size, token_counts) for size in value.shape]
        if shape and (value.is_floating_point() or value.is_complex()):
            shape[-1] = value.shape[-1]
        return "tensor", tuple(operator.index(size) for size in shape), value.dtype
    if isinstance(value, (tuple, list)):
        return "tuple", *[_describe(entry, token_counts) for entry in value]
    if isinstance(value, (bool, str)) or value is None:
        return "constant", value
    return ("constant", operator.index(value)) if isinstance(value, int) else ("other", type(value).__name__)


def _shrunk(size: int, token_counts: list[int]) -> int:
    for index, count in enumerate(token_counts):
        if size == count:
            return 3 + 2 * index
    return size


def _made(description: tuple[Any, ...], generator: torch.Generator) -> Any:
    kind, *fields = description
    if kind == "tensor":
        return noise(fields[0], generator, fields[1])
    if kind == "other":
        raise ValueError(f"it takes a {fields[0]}, for which a probe has no stand-in")
    return tuple(_made(entry, generator) for entry in fields) if kind == "tuple" else fields[0]


@remembered
def _probe(
    function: Callable[..., Any], keywords: tuple[str, ...], arguments: tuple[Any, ...], is_last_try: bool
) -> Form | None:
    generator = torch.Generator().manual_seed(0)
    try:
        return _find_form(Call(function, _made(arguments, generator), keywords), generator)
    except Exception as error:  # The model's code may refuse these arguments in any way.
        if is_last_try:
            report(function, str(error))
        return None


def _state_of(function: Any) -> str | None:
    """Names a variable outside a function that it uses, other than a module, a class or another function."""
    if not isinstance(function, FunctionType):
        return None
    used = [x.argval for x in dis.get_instructions(function) if x.opname.endswith("_GLOBAL")]
    outside = {name: function.__globals__.get(name, getattr(builtins, name, None)) for name in used}
    outside |= inspect.getclosurevars(function).nonlocals
    return next((name for name, x in outside.items() if not (callable(x) or inspect.ismodule(x))), None)


def _find_form(call: Call, generator: torch.Generator) -> Form:
    if (name := _state_of(call.function)) is not None:
        raise ValueError(f"it uses {name}, so it may record its calls or differ from one to the next")
    before = call.values[0].clone()
    results = call.run()
    if not torch.equal(call.values[0], before):
        raise ValueError("it writes its operand")
    dtypes = tuple(x.dtype for x in (results if type(results) is tuple else [results]))
    if len(dtypes) > 2 or not set(dtypes) <= set(DTYPES):
        raise ValueError("it returns neither one nor two tensors of float32, float16 or bfloat16")
    # Large values show a clamp.
    operands = [100 * noise(x.shape, generator) for x in call.values[: len(dtypes)]]
    results = call.turn(operands)
    if [x.shape for x in results] != [x.shape for x in operands]:
        raise ValueError("its results do not have the shapes of its operands")
    if torch.finfo(results[0].dtype).eps > torch.finfo(before.dtype).eps:
        raise ValueError(f"it rounds operands of {before.dtype} to {results[0].dtype}")

    rope = _find_pairs(call, operands, results[0])
    start, stop = rope.rotary_offset, rope.rotary_offset + rope.rotary_dim
    interleaved = (start, stop, 2), (start + 1, stop, 2)
    split_half = (start, (start + stop) // 2, 1), ((start + stop) // 2, stop, 1)
    channels = interleaved if rope.pairing == "interleaved" else split_half
    form = Form(rope, rope.head_dim, channels, (False,) * (before.ndim - 1), dtypes)
    whole = call.turn([form.one_head(x, 0) for x in operands])[0]
    shared = [torch.equal(whole, whole.narrow(x, 0, 1).expand_as(whole)) for x in range(before.ndim - 1)]
    form = form._replace(shared=tuple(shared))
    heads = [form.one_head(before, unit) for unit in range(2)]
    columns = [form.halves(call.turn([head] * len(operands))[0]) for head in heads]
    if not all(form.reproduces(x, theirs, columns) for x, theirs in zip(operands, results, strict=True)):
        raise ValueError("it does more than turn pairs of channels where they lie")
    return form


def _find_pairs(call: Call, operands: list[Tensor], result: Tensor) -> Rope:
    """Finds the channels that change, and the partner of the first. The caller checks all the others."""
    width = result.shape[-1]
    changed = (result != operands[0]).reshape(-1, width).any(0).nonzero().flatten().tolist()
    if not changed:
        raise ValueError("it changes no channel")
    start, count = changed[0], changed[-1] + 1 - changed[0]
    reached = call.turn([x * (torch.arange(width) == start) for x in operands])[0]
    distance = int(reached.reshape(-1, width).any(0).nonzero().max()) - start
    if distance < 1 or count % (2 * distance):
        raise ValueError("it does more than turn pairs of channels where they lie")
    if distance > 1:
        pairing, turned = "split_half", 2 * distance
    else:
        pairing, turned = "interleaved", count if count <= _LONGEST_SLICE else math.gcd(count, _USUAL_HEAD)
    head_dim = width if turned == count else turned
    return Rope(head_dim, pairing=cast(Pairing, pairing), rotary_dim=turned, rotary_offset=start)
