"""Reads a rotation from a rotary module by calling it. The config only adds digits to what the calls show."""

import contextlib
import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._rope import Rope
from ropekit._torch import internals
from ropekit._transformers.angles import Layout, Rotation, Tables, angles_at, each_table, in_float64
from ropekit._transformers.configs import rope_in_effect

# The relative error of a frequency that is measured from a float32 cosine and sine.
MEASURING_ERROR = 5e-7
# The relative error of one that transformers works out in float32. Its exponent is rounded, and theta's
# logarithm multiplies that error.
_FLOAT32_FORMULA_ERROR = 4e-6


def is_named_rotary(module: nn.Module) -> bool:
    return any(re.search("Rotary|Rope|RoPE", kind.__name__) for kind in type(module).__mro__)


def is_rotary(module: nn.Module) -> bool:
    """Says whether the module may be one that turns position ids into tables."""
    return (
        is_named_rotary(module)
        and parameter_names(type(module).forward)[1:2] == ("position_ids",)
        and next(module.children(), None) is None
    )


def parameter_names(method: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(method).parameters)[1:]


def layer_types(module: nn.Module) -> list[str | None]:
    """Lists the layer types that the module has a rotation for, or gives `[None]` if it has just one."""
    schemes = getattr(module, "rope_type", None)
    return list(schemes) if isinstance(schemes, dict) and schemes else [None]


@dataclass(frozen=True)
class Source:
    """The stock code of a rotary module, for one layer type."""

    module: nn.Module
    forward: Callable[..., Tables]
    layer_type: str | None
    # The rows of the ids that it takes, or 0 if they are just `[batch, seq]`.
    rows: int = 0
    # A vision tower takes those rows last, as `[patches, rows]` or `[batch, patches, rows]`. This is then the
    # rank of its ids.
    grid_rank: int = 0

    def tables(self, ids: Tensor) -> Tables:
        """Calls the module in float32, with ids that are `[max(rows, 1), batch, seq]`."""
        x = ids.new_zeros((*ids.shape[1:], 1), dtype=torch.float32)
        extra = {} if self.layer_type is None else {"layer_type": self.layer_type}
        with torch.autocast(ids.device.type, enabled=False):
            if not self.grid_rank:
                return self.forward(self.module, x, ids if self.rows else ids[0], **extra)
            grid = ids.permute(1, 2, 0) if self.grid_rank == 3 else ids.flatten(1).t()
            tables = self.forward(self.module, x, grid, **extra)
        batched = [table.reshape(*ids.shape[1:], table.shape[-1]) for table in each_table(tables)]
        return batched[0] if isinstance(tables, Tensor) else tuple(batched)

    def first_steps(self, layout: Layout, last: Tensor) -> Tensor:
        """Gives `[2, 1 + axes, pairs]`: the cosines and sines at position 0, and one step along each axis.

        They are those of a sequence whose largest position is `last`, which some schemes depend on.
        """
        axes = max(self.rows, 1)
        steps = torch.eye(axes, dtype=last.dtype, device=last.device)
        ids = torch.cat([last.new_zeros((axes, 1)), steps, last.expand(axes, 1)], 1)
        return layout.read(self.tables(ids[:, None]))[:, 0, :-1]

    def twin(self) -> "Source":
        """Gives a copy on the CPU. A call may change a module's state, as it does with dynamic NTK."""
        twin = object.__new__(type(self.module))
        with _buffers_loaded(self.module):
            vars(twin).update({name: _copy_to_cpu(value) for name, value in vars(self.module).items()})
        return replace(self, module=twin)


def with_values(module: nn.Module, kind: Callable[..., nn.Module]) -> nn.Module:
    """Gives the module itself, or a new one of class `kind` if its frequencies have yet to be filled in."""
    if any(buffer.is_meta for buffer in module.buffers()) and not hasattr(module, "_hf_hook"):
        with contextlib.suppress(AttributeError, TypeError):  # A config may not be all that it takes.
            return kind(module.config)
    return module


def _copy_to_cpu(value: Any) -> Any:
    if isinstance(value, Tensor):
        if value.is_meta:
            raise ValueError("its frequencies are on the meta device, so load the model first")
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _copy_to_cpu(entry) for key, entry in value.items()}
    return value.copy() if isinstance(value, set) else value


def _buffers_loaded(module: nn.Module) -> contextlib.AbstractContextManager[object]:
    """accelerate can keep a module's buffers elsewhere between calls."""
    if hasattr(module, "_hf_hook") and any(buffer.is_meta for buffer in module.buffers()):
        from accelerate.utils import align_module_device

        return align_module_device(module)  # type: ignore[no-any-return]
    return contextlib.nullcontext()


def sample_ids(rows: int, last: int) -> Tensor:
    """Gives `[max(rows, 1), 2, 7]` ids that differ by axis, and are spread over every scale up to `last`."""
    generator = torch.Generator().manual_seed(0)
    exponents = torch.rand((max(rows, 1), 2, 7), generator=generator, dtype=torch.float64)
    ids = (max(last, 1) ** exponents).long()
    ids[:, 0, 0], ids[:, -1, -1] = 0, last
    return ids


def with_rows(source: Source) -> Source | None:
    """Finds the shape of ids that gives a table row for each token, or for each patch of an image."""
    for rows, grid_rank in _shapes_of_ids(source):
        twin = replace(source.twin(), rows=rows, grid_rank=grid_rank)
        ids = sample_ids(rows, 9)
        if _gives_a_row_for_each_token(twin, ids) and _gives_a_row_for_each_token(twin, ids[:, :1, :5]):
            return replace(source, rows=rows, grid_rank=grid_rank)
    return None


def _shapes_of_ids(source: Source) -> Iterator[tuple[int, int]]:
    for rows in (3, 4, 2, 0):  # A module that takes several rows often takes plain ids too.
        yield rows, 0
    # Most towers take any number of rows, so only the config can tell that there are more than two.
    rows = max([2, *(rope.axes for rope in _ropes_of_config(source, 1))])
    yield from ((rows, 3), (rows, 2))


def _gives_a_row_for_each_token(source: Source, ids: Tensor) -> bool:
    try:
        return {table.shape[:-1] for table in each_table(source.tables(ids))} == {ids.shape[1:]}
    except Exception:  # The model's code may refuse a shape in any way.
        return False


def find_layout(source: Source) -> Layout:
    tables = source.twin().tables(sample_ids(source.rows, 9))
    first = each_table(tables)[0]
    if len(each_table(tables)) != (1 if first.is_complex() else 2):
        raise ValueError("it returns neither a cosine and a sine, nor one complex table")
    layout = Layout(
        "complex" if first.is_complex() else "cos_sin" if first[0, 0].any() else "sin_cos", "once"
    )
    if first.shape[-1] % 2:
        return layout
    for trial in (replace(layout, columns="tiled"), replace(layout, columns="doubled")):
        rebuilt = each_table(trial.write(trial.read(tables), first))
        if all(map(_same_but_for_rounding, rebuilt, each_table(tables))):
            return trial
    return layout


def _same_but_for_rounding(a: Tensor, b: Tensor) -> bool:
    """A vectorised cosine may round a column differently from its copy in the row's scalar tail."""
    return torch.allclose(a, b, rtol=MEASURING_ERROR, atol=0)


def far_position(source: Source) -> int:
    """Gives a position well past the length that the model was trained on."""
    trained = getattr(getattr(source.module, "config", None), "max_position_embeddings", None)
    return min(2 * (trained or 2**19), 2**30)


def measure(first_steps: Tensor) -> tuple[Tensor, Tensor]:
    """Gives each pair's frequency along each axis, `[axes, pairs]`, and the attention factor."""
    cos, sin = in_float64(first_steps)
    if internals.is_exporting():  # ONNX Runtime has no arctangent in float64.
        return torch.atan2(sin[1:].float(), cos[1:].float()).double(), cos[0, 0]
    return torch.atan2(sin[1:], cos[1:]), cos[0, 0]


def coarsest_format(dtypes: Iterable[torch.dtype]) -> torch.finfo:
    """`model.to(torch.bfloat16)` rounds the frequencies too. They are never better than float32."""
    coarsest = torch.finfo(torch.float32)
    for dtype in dtypes:
        if dtype.is_floating_point and torch.finfo(dtype).eps > coarsest.eps:
            coarsest = torch.finfo(dtype)
    return coarsest


def rounding_error(frequencies: Tensor, stored_in: torch.finfo) -> Tensor:
    """Bounds how far the stock code's frequencies may be from these, if they differ only by rounding."""
    return (_FLOAT32_FORMULA_ERROR + stored_in.eps / 2) * frequencies.abs() + stored_in.tiny * stored_in.eps


def read_rotation(source: Source, layout: Layout, last: int) -> Rotation:
    """Gives the module's rotation for sequences that end at `last`, once it has reproduced the tables.

    Raises:
        ValueError: The tables are not those of a rotation.
    """
    source = source.twin()
    by_axis, factor = measure(source.first_steps(layout, torch.tensor(last)))
    inv_freq, pair_axis = by_axis.sum(0), by_axis.abs().argmax(0)
    if stored := _stored_values(source):
        nearest = _nearest(torch.cat([buffer.flatten().double() for buffer in stored]), inv_freq)
        inv_freq = torch.where(torch.isclose(nearest, inv_freq, MEASURING_ERROR, 0), nearest, inv_freq)
    live = Rotation.of(inv_freq.tolist(), factor.item(), pair_axis.tolist())
    _check_tables(source, layout, live, by_axis, last)

    stored_in = coarsest_format(x.dtype for x in stored)
    for rope in _ropes_of_config(source, last):
        exact = torch.from_numpy(rope.inv_freq).abs()
        if source.grid_rank:  # A tower's columns may repeat its frequencies, in any order.
            exact = _nearest(exact, inv_freq)
        if (
            exact.shape == inv_freq.shape
            and ((inv_freq - exact).abs() <= rounding_error(exact, stored_in)).all()
        ):
            same_factor = math.isclose(rope.attention_factor, live.attention_factor, rel_tol=MEASURING_ERROR)
            return Rotation.of(
                exact.tolist(), (rope if same_factor else live).attention_factor, live.pair_axis
            )
    return live


def _nearest(values: Tensor, targets: Tensor) -> Tensor:
    return values[(targets[:, None] - values).abs().argmin(1)]


def _stored_values(source: Source) -> list[Tensor]:
    return [buffer for buffer in source.module.buffers() if buffer.is_floating_point() and buffer.numel()]


def _check_tables(source: Source, layout: Layout, rotation: Rotation, by_axis: Tensor, last: int) -> None:
    ids = sample_ids(source.rows, last)
    theirs, ours = layout.read(source.tables(ids)).double(), rotation.cos_sin(ids).double()
    # The model rounds each angle to float32, so its error grows with the angle. A frequency that is beyond
    # half a turn was measured less its whole turns, so the stored values bound it.
    fastest = max((float(x.abs().max()) for x in _stored_values(source)), default=0.0)
    angles = angles_at(ids, by_axis.abs() + (fastest if fastest > math.pi else 0))
    allowed = 2 * MEASURING_ERROR * rotation.attention_factor * (2 + angles)
    wrong = ~((ours - theirs).abs() <= allowed).all(0).all(-1)
    if wrong.any():
        raise ValueError(
            f"its angles are not a frequency times the position: at position {int(ids[0][wrong].min())} "
            "its table differs from the one that its first step implies"
        )


def _ropes_of_config(source: Source, last: int) -> Iterator[Rope]:
    """Gives the Ropes that the module's config may mean. Dynamic NTK keeps the longest length it has seen."""
    module: Any = source.module
    prefix = f"{source.layer_type}_" if source.layer_type else ""
    longest = int(getattr(module, f"{prefix}max_seq_len_cached", None) or 0)
    for seq_len in (max(last + 1, 1), longest):
        try:
            # A pairing admits a family that ropekit does not know, and does not change the frequencies.
            rope = rope_in_effect(module.config, source.layer_type, seq_len, pairing="split_half")
        except (AttributeError, TypeError, ValueError):
            continue
        yield rope
