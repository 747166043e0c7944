"""What a patched rotary module does on each call: it runs the stock code, and corrects only its rounding."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._rope import Rope
from ropekit._torch import internals
from ropekit._transformers import rotary
from ropekit._transformers.angles import (
    Layout,
    Rotation,
    Tables,
    angles_at,
    cos_sin_in_float64,
    each_table,
    in_float64,
)
from ropekit._transformers.functions import Form
from ropekit._transformers.rotary import Source

_PROBED_LAST = 9  # The last position of the short sequence that a rotation is first read from.


@dataclass(frozen=True)
class Reading:
    """What the probes found for one layer type of a rotary module."""

    rows: int  # As in Source.
    layout: Layout
    rotation: Rotation
    # The stock code's values that `rotation` was read from. When they change, it is read again.
    first_steps: list[Any]
    # If the user chose the rotation, the longest sequence that it was built for.
    chosen_up_to: int | None = None
    chosen: Rope | None = None  # The user's Rope, which knows the scheme that it was built from.
    # As in Source, so it is 0 unless the module is a vision tower's.
    grid_rank: int = 0


@contextlib.contextmanager
def probing(name: str) -> Iterator[None]:
    """Keeps the caller's default device and autocast out of the probes, and names the module in a refusal."""
    try:
        with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.no_grad():
            yield
    except (ValueError, RuntimeError, IndexError) as error:
        raise ValueError(f"ropekit cannot take over {name}: {error}") from error


def probe(source: Source) -> Reading:
    """Reads a rotation, and proves that ropekit reproduces its tables.

    Raises:
        ValueError: It does not.
    """
    if any(weight.requires_grad for weight in source.module.parameters()):
        raise ValueError("it has parameters to learn, but a Rope is a constant; freeze them first")
    layout = rotary.find_layout(source)
    try:
        rotary.read_rotation(source, layout, rotary.far_position(source))
    except IndexError as error:
        raise ValueError("it looks positions up in a stored table, and has no frequencies to read") from error
    first_steps = source.twin().first_steps(layout, torch.tensor(_PROBED_LAST)).tolist()
    rotation = rotary.read_rotation(source, layout, _PROBED_LAST)
    return Reading(source.rows, layout, rotation, first_steps, grid_rank=source.grid_rank)


def choose(reading: Reading, rope: Rope, forms: Collection[Form]) -> Reading:
    """Puts the user's Rope in the place of the model's rotation, if it fits the model's weights."""
    own, pairings = reading.rotation, sorted({form.pairing for form in forms})
    if rope.rotary_dim != own.rotary_dim:
        raise ValueError(
            f"rope has rotary_dim {rope.rotary_dim}, but the model rotates {own.rotary_dim} channels"
        )
    if rope.pairing not in pairings:
        raise ValueError(f"rope has pairing {rope.pairing!r}, but the model's is {pairings[0]!r}")
    if rope.axes > max(reading.rows, 1):
        raise ValueError(f"rope has {rope.axes} axes, but the model's positions have {max(reading.rows, 1)}")
    # A function that turns backwards supplies the direction, which its config's Rope has too.
    inv_freq = abs(rope.inv_freq) if all(form.inverse for form in forms) else rope.inv_freq
    pair_axis = own.pair_axis if rope.pair_axis is None else rope.pair_axis.tolist()
    rotation = Rotation.of(inv_freq.tolist(), rope.attention_factor, pair_axis)
    return replace(reading, rotation=rotation, chosen_up_to=rope.valid_lengths[1], chosen=rope)


@dataclass(eq=False)
class Follower:
    """The state of a patched rotary module. Replicas share it, so a Reading is only ever replaced whole."""

    parameters: tuple[str, ...]
    readings: dict[str | None, Reading]
    threads: int | None

    @property
    def is_tower(self) -> bool:
        return any(reading.grid_rank for reading in self.readings.values())

    def summary(self) -> str:
        chosen = any(reading.chosen_up_to is not None for reading in self.readings.values())
        return f"ropekit: exact angles of {'a chosen' if chosen else 'its own'} rotation"

    def tables(
        self, module: nn.Module, stock: Callable[..., Tables], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Tables:
        # The stock code keeps the module's state up to date, and shows the dtype and device of the tables.
        theirs = stock(module, *args, **kwargs)
        like = each_table(theirs)[0]
        given = {**dict(zip(self.parameters, args, strict=False)), **kwargs}
        layer_type = given.get("layer_type") if None not in self.readings else None
        reading, ids = self.readings[layer_type], given.get("position_ids")
        if like.numel() == 0 or like.is_meta:
            return theirs
        if ids is None:
            raise ValueError("a patched rotary module needs position_ids")
        if reading.grid_rank and (ids.ndim, ids.shape[-1]) != (reading.grid_rank, reading.rows):
            return theirs  # The probes have proved nothing about such a grid.
        ids = _by_axis(ids, reading, like)
        source = Source(module, stock, layer_type, reading.rows, reading.grid_rank)
        if reading.chosen_up_to is not None:
            _check_unedited(source, reading, like)
            _check_length(ids, reading.chosen_up_to)
            return reading.layout.write(reading.rotation.cos_sin(ids, self.threads), like)
        if like.requires_grad:
            return theirs  # The frequencies are being trained.

        first_steps = source.first_steps(reading.layout, ids.max())
        if internals.has_values(first_steps):
            cos_sin = self._follow(source, first_steps, ids).cos_sin(ids, self.threads)
        else:
            cos_sin = self._follow_on_the_device(source, first_steps, ids)
        ours = reading.layout.write(cos_sin, like)
        agree = _differ_by_rounding(source, reading.layout, first_steps, ids, ours, theirs)
        chosen = [
            torch.where(agree, *pair) for pair in zip(each_table(ours), each_table(theirs), strict=True)
        ]
        return chosen[0] if isinstance(theirs, Tensor) else tuple(chosen)

    def _follow(self, source: Source, first_steps: Tensor, ids: Tensor) -> Rotation:
        """Reads the rotation again if the stock code's has changed, by an edit or with the length."""
        reading, values = self.readings[source.layer_type], first_steps.tolist()
        if values != reading.first_steps:
            with probing(type(source.module).__name__):
                rotation = rotary.read_rotation(source, reading.layout, max(int(ids.max()), 1))
            reading = self.readings[source.layer_type] = replace(
                reading, rotation=rotation, first_steps=values
            )
        return reading.rotation

    def _follow_on_the_device(self, source: Source, first_steps: Tensor, ids: Tensor) -> Tensor:
        """Recorded code can build no Rope. It uses the known one while that holds, or else live values."""
        rotation = self.readings[source.layer_type].rotation
        frequencies, factor = rotary.measure(first_steps)
        # The kernel's error is absolute, so a slow pair shows its frequency only at a far position.
        distances = 1024 ** torch.arange(5, device=ids.device) // 1024
        trials = (torch.eye(len(ids), dtype=torch.int64, device=ids.device)[..., None] * distances).flatten(
            1
        )[:, None]
        difference = in_float64(rotation.cos_sin(trials)) - cos_sin_in_float64(trials, frequencies, factor)
        stored_in = rotary.coarsest_format([x.dtype for x in source.module.buffers()])
        drift = angles_at(trials, rotary.rounding_error(frequencies, stored_in))
        holds = (difference.abs() <= factor * (drift + 2 * rotary.MEASURING_ERROR)).all()
        exact = in_float64(rotation.cos_sin(ids, self.threads))
        return torch.where(holds, exact, cos_sin_in_float64(ids, frequencies, factor))


def _differ_by_rounding(
    source: Source, layout: Layout, first_steps: Tensor, ids: Tensor, ours: Tables, theirs: Tables
) -> Tensor:
    """Says whether our tables are the stock ones but for rounding, at the positions of this very call.

    They are not after an edit that the first steps do not show, such as a cap on the positions, or at a
    fractional position if a frequency has whole turns.
    """
    like = each_table(theirs)[0]
    dtypes = [like.dtype, *[x.dtype for x in source.module.buffers()]]
    if torch.is_autocast_enabled(like.device.type):
        dtypes.append(torch.get_autocast_dtype(like.device.type))
    coarsest = rotary.coarsest_format(dtypes)
    frequencies, factor = rotary.measure(first_steps)
    # The stock code may round the frequency, the position and their product, and then the table.
    drift = 3 * angles_at(ids.abs(), rotary.rounding_error(frequencies, coarsest))
    allowed = factor * (drift + 2 * coarsest.eps + 2 * rotary.MEASURING_ERROR)
    difference = in_float64((layout.read(ours) - layout.read(theirs)).abs()).reshape(2, *allowed.shape)
    return ~(difference > allowed).any().to(like.device)


def _check_unedited(source: Source, reading: Reading, like: Tensor) -> None:
    """Refuses an edit to a rotation that the user's Rope has replaced, since it could have no effect."""
    problem = (
        "the rotary module's frequencies or scale have changed or are being learnt, but patch(rope=...) "
        "has replaced them; put the change in the Rope and patch again, or patch without a rope"
    )
    if like.requires_grad:
        raise ValueError(problem)
    if not (internals.has_values(like) or torch.compiler.is_compiling()):
        return  # A CUDA graph cannot copy the probed values to the device, and its warm-up has been checked.
    now = source.first_steps(reading.layout, like.new_full((), _PROBED_LAST, dtype=torch.int64))
    if internals.has_values(now) and now.tolist() == reading.first_steps:
        return
    frequencies, factor = rotary.measure(now)
    probed_frequencies, probed_factor = rotary.measure(torch.tensor(reading.first_steps, device=now.device))
    # A cast to bfloat16 rounds the frequencies, and one to float16 may lose the lowest.
    same = torch.isclose(frequencies, probed_frequencies, rtol=2**-7, atol=2**-23).all()
    same = same & torch.isclose(factor, probed_factor)
    if not internals.has_values(same):
        internals.require(same, problem)
    elif not same:
        raise ValueError(problem)


def _check_length(ids: Tensor, longest: int) -> None:
    if longest >= 2**31:
        return
    problem = f"rope's scheme depends on the length, and it was built for at most {longest} positions"
    if not internals.has_values(ids):
        internals.require(ids.max() < longest, f"{problem}; build it with a larger seq_len")
    elif (seq_len := int(ids.max()) + 1) > longest:
        raise ValueError(
            f"{problem}, but the sequence has {seq_len}; build it with seq_len={seq_len} or more"
        )


def _by_axis(ids: Tensor, reading: Reading, like: Tensor) -> Tensor:
    """Gives `[max(rows, 1), batch, seq]` ids, for tables that are shaped as `like` is."""
    axes, tokens = max(reading.rows, 1), like.shape[:-1]
    if reading.grid_rank:
        ids = ids.movedim(ids.ndim - 1, 0).reshape(axes, *tokens)
    elif reading.rows and ids.ndim == like.ndim:
        ids = ids[:axes]
    dtype = ids.dtype if ids.is_floating_point() else torch.int64
    return ids.expand(axes, *tokens).reshape(axes, -1, tokens[-1]).to(like.device, dtype).contiguous()
