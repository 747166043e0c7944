"""Runs each sequence with the rotation that its length calls for, and keeps its cached keys in step.

The model remembers nothing of a request. Its tables depend only on the positions of the call, and a cache
carries its own History.
"""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
import transformers
from torch import Tensor, nn

from ropekit._fusion.classes import move, runs_its_class, stock_class
from ropekit._model import json_of
from ropekit._rope import Rope
from ropekit._scalars import integer, thread_count, wrong_type
from ropekit._transformers import cached_keys, classes, following, functions, rotary, saving
from ropekit._transformers.angles import Rotation, Tables, each_table
from ropekit._transformers.cached_keys import Place, Rotations
from ropekit._transformers.configs import rope_in_effect
from ropekit._transformers.following import Follower, Reading

Model = TypeVar("Model", bound=nn.Module)

_ANY_LENGTH = 2**63 - 1
# Each conversion rounds the keys again. So in 16 bits, dynamic NTK moves on only this often in each trained
# length, and not with every token.
_COARSE_STEPS = 4


def extend(
    model: Model,
    rope: Rope | Mapping[str, Rope] | None = None,
    *,
    trained_length: int | None = None,
    threads: int | None = None,
) -> Model:
    """Makes this instance run as trained up to its trained length, and with `rope` beyond it, and returns it.

    Each sequence of a batch switches by itself, and its cached keys are then converted in place. Nothing is
    recomputed. Angles are exact, as with `patch`, which this replaces; `unpatch` undoes it.

    Args:
        model: A transformers language model with its weights, or a module that holds one.
        rope: As for `patch`. Leave it out to follow the model's own LongRoPE or dynamic NTK.
        trained_length: The longest sequence that runs without `rope`. By default it is the length at which
            the model's own scheme switches, or else `max_position_embeddings`.
        threads: The most CPU threads for a table or a conversion; by default torch's count.

    Raises:
        TypeError: The model has no rotary module that takes the positions of a sequence, or has several.
        ValueError: `rope` does not fit the model, or a conversion does not reproduce the model's own keys.
    """
    if not isinstance(model, nn.Module):
        raise wrong_type("model", model, "a transformers model")
    for value in rope.values() if isinstance(rope, Mapping) else [] if rope is None else [rope]:
        if not isinstance(value, Rope):
            raise wrong_type("rope", value, "a Rope, or a dict from layer types to Ropes")
    if trained_length is not None and integer("trained_length", trained_length) < 1:
        raise ValueError(f"trained_length is {trained_length}, but must be 1 or more")
    if trained_length is not None and rope is None:
        raise ValueError("trained_length needs a rope; the model's own scheme switches where its config says")
    thread_count(threads)
    decoder, module, sources = _find_rotary(model)
    if isinstance(rope, Mapping) and (unknown := [name for name in rope if name not in sources]):
        raise ValueError(
            f"rope has the layer type {unknown[0]!r}, but the model's are {[*filter(None, sources)]}"
        )
    with following.probing(type(decoder).__name__):
        if not runs_its_class(module):
            raise ValueError("another library has replaced the forward of its rotary module")
        readings = {layer_type: following.probe(source) for layer_type, source in sources.items()}
        schedules = {}
        for layer_type, reading in readings.items():
            chosen = rope.get(layer_type or "") if isinstance(rope, Mapping) else rope
            schedules[layer_type] = _schedule(decoder, sources[layer_type], reading, chosen, trained_length)
        if all(len(schedule.stages) == 1 for schedule in schedules.values()):
            raise ValueError("its own rotation is the same at every length, so give the rope to switch to")
        places = cached_keys.find_places(decoder, module, readings)
    # Nothing has changed until here, when all of the model has been accepted.
    remove(model)
    saving.restore(model.modules())
    stock = stock_class(module)
    extension = Extension(
        rotary.parameter_names(stock.forward), readings, threads, decoder, schedules, places
    )
    extension.hooks = [
        decoder.register_forward_pre_hook(extension.before, with_kwargs=True),
        decoder.register_forward_hook(extension.after, with_kwargs=True),
    ]
    extension.hooks += [KeptCache(x) for x in model.modules() if KeptCache.is_needed(x)]
    vars(module)["_ropekit"] = extension
    move(module, classes.rotary_class(stock))
    return model


def remove(model: nn.Module) -> None:
    """Takes the hooks of an extension away. The caller then replaces the rotary module's state."""
    for module in model.modules():
        if isinstance(extension := vars(module).get("_ropekit"), Extension):
            for hook in extension.hooks:
                hook.remove()


class KeptCache:
    """Stops Phi's `generate` from dropping its cache at LongRoPE's switch, which is all its method adds."""

    _METHOD = "prepare_inputs_for_generation"

    @classmethod
    def is_needed(cls, model: nn.Module) -> bool:
        code = getattr(inspect.unwrap(getattr(type(model), cls._METHOD, len)), "__code__", None)
        return code is not None and "original_max_position_embeddings" in code.co_names

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        plain = getattr(transformers.GenerationMixin, self._METHOD)
        vars(model)[self._METHOD] = functools.partial(plain, model)

    def remove(self) -> None:
        vars(self.model).pop(self._METHOD, None)


def _find_rotary(model: nn.Module) -> tuple[Any, nn.Module, dict[str | None, rotary.Source]]:
    """Gives the innermost model around the rotary module, that module, and its code for each layer type."""
    found = []
    for module in filter(rotary.is_rotary, model.modules()):
        forward = stock_class(module).forward
        with following.probing(type(module).__name__):
            sources = [
                rotary.with_rows(rotary.Source(module, forward, x)) for x in rotary.layer_types(module)
            ]
        if all(sources):
            found.append((module, {x.layer_type: x for x in sources if x is not None}))
    plain = [(module, x) for module, x in found if not any(source.rows for source in x.values())]
    if found and not plain:
        raise ValueError("this model's positions have several axes (M-RoPE), but extend needs one")
    if len(plain) != 1:
        raise TypeError(
            f"{type(model).__name__} has {len(plain) or 'no'} rotary modules that take a sequence's "
            "position_ids, but extend needs one"
        )
    module, by_type = plain[0]
    models = [x for x in model.modules() if isinstance(x, transformers.PreTrainedModel)]
    if not (around := [x for x in models if module in set(x.modules())]):
        raise wrong_type("model", model, "a transformers model")
    return around[-1], module, by_type


@dataclass(frozen=True)
class Schedule:
    """One layer type's rotation by length.

    Attributes:
        stages: Each rotation, after the longest sequence that it serves. None stands for the model's own
            dynamic NTK, which differs at each length.
        config: The JSON that describes that scheme.
    """

    stages: list[tuple[int, Rotation | None]]
    layer_type: str | None
    config: str

    def at(self, length: int, dtype: torch.dtype) -> Rotation:
        for longest, rotation in self.stages:
            if length <= longest:
                step = 1 if dtype.itemsize >= 4 else max(self.stages[0][0] // _COARSE_STEPS, 1)
                return rotation or _own_rotation(self.config, self.layer_type, -(-length // step) * step)
        raise ValueError(
            f"rope's scheme depends on the length, and it was built for at most {longest} positions, but the "
            f"sequence has {length}; build it with seq_len={length} or more"
        )


@functools.lru_cache(maxsize=256)
def _own_rotation(config: str, layer_type: str | None, length: int) -> Rotation:
    rope = rope_in_effect(json.loads(config), layer_type, length, pairing="split_half")
    return Rotation.of(abs(rope.inv_freq).tolist(), rope.attention_factor, [0] * (rope.rotary_dim // 2))


def _schedule(
    decoder: nn.Module, source: rotary.Source, reading: Reading, rope: Rope | None, trained: int | None
) -> Schedule:
    config, layer_type = vars(source.module)["config"], source.layer_type
    stages: list[tuple[int, Rotation | None]] = [(_ANY_LENGTH, reading.rotation)]
    source, last = source.twin(), rotary.far_position(source)
    source.first_steps(reading.layout, torch.tensor(1))  # Dynamic NTK forgets a long sequence here.
    far, text = rotary.read_rotation(source, reading.layout, last), json_of("config", config.to_dict())
    if far != reading.rotation:
        if far != _own_rotation(text, layer_type, last + 1):
            raise ValueError(
                "its rotation changes with the length, in a way that its config does not describe"
            )
        short, long = (rope_in_effect(config, layer_type, x, pairing="split_half") for x in (1, last + 1))
        is_fixed = long.valid_lengths[1] == _ANY_LENGTH
        stages = [(short.valid_lengths[1], reading.rotation), (_ANY_LENGTH, far if is_fixed else None)]
    if rope is not None:
        forms = functions.find_forms(decoder, reading.layout, reading.rotation.rotary_dim)
        chosen, longest = following.choose(reading, rope, forms).rotation, rope.valid_lengths[1]
        trained = trained or (stages[0][0] if len(stages) > 1 else config.max_position_embeddings)
        if longest > trained:
            stages = [*((min(up_to, trained), x) for up_to, x in stages), (longest, chosen)]
        elif len(stages) == 1 or chosen != reading.rotation:  # Otherwise it is the model's own scheme.
            raise ValueError(
                f"rope was built for at most {longest} positions, but would serve those past {trained}; "
                "build it with the seq_len that you will reach"
            )
    return Schedule(stages, layer_type, text)


@dataclass(frozen=True)
class History:
    """What a cache holds for each of its sequences: the tokens' positions, and their keys' rotations."""

    positions: Tensor  # [batch, tokens]
    rotations: list[Rotations]


@dataclass(eq=False)
class Extension(Follower):
    """The state of an extended model's rotary module, and the hooks on the model around it."""

    decoder: Any
    schedules: dict[str | None, Schedule]
    places: list[Place]
    hooks: list[Any] = field(default_factory=list)

    def rotations_at(self, length: int) -> list[Rotation]:
        return [schedule.at(length, self.decoder.dtype) for schedule in self.schedules.values()]

    def summary(self) -> str:
        return "ropekit: exact angles, of a rotation that depends on each sequence's length"

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def tables(
        self, module: nn.Module, stock: Callable[..., Tables], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Tables:
        given = dict(zip(self.parameters, args, strict=False)) | kwargs
        layer_type = None if None in self.readings else given["layer_type"]
        rows = [x[layer_type] for x in self._rotations(given["position_ids"])]
        tables: Tables = ()
        for rotation in set(rows):
            reading = replace(self.readings[layer_type], rotation=rotation, chosen_up_to=_ANY_LENGTH)
            some = Follower(self.parameters, {layer_type: reading}, self.threads).tables(
                module, stock, args, kwargs
            )
            for ours, theirs in zip(each_table(some), each_table(tables), strict=False):
                others = [row for row, x in enumerate(rows) if x != rotation]
                ours[others] = theirs[others]
            tables = some
        return tables

    def _rotations(self, positions: Tensor) -> list[Rotations]:
        lengths, dtype = (positions.amax(-1) + 1).tolist(), self.decoder.dtype
        return [{name: x.at(length, dtype) for name, x in self.schedules.items()} for length in lengths]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def before(self, decoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Converts the cache's keys, if the new tokens take a sequence to another rotation."""
        given = _by_name(decoder, args, kwargs)
        if (cache := given["cache"]) is None:
            return
        cached_keys.check_cache(cache)
        seen = int(cache.get_seq_length())
        positions = _positions(given, seen)
        rotations = self._rotations(positions)
        if seen:
            past = self._history(cache, seen, positions, given.get("attention_mask"))
            for row, (old, new) in enumerate(zip(past.rotations, rotations, strict=True)):
                if old != new:
                    cached_keys.convert(cache, self.places, row, past.positions[row], old, new, self.threads)
            positions = torch.cat([past.positions, positions], 1)
        cache._ropekit = History(positions, rotations)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def after(self, decoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        """Gives a History to a cache that the model has made for itself."""
        given = _by_name(decoder, args, kwargs)
        for cache in output.values() if isinstance(output, Mapping) else output:
            if isinstance(cache, transformers.Cache) and cache is not given["cache"]:
                positions = _positions(given, 0)
                cache._ropekit = History(positions, self._rotations(positions))

    def _history(self, cache: Any, seen: int, positions: Tensor, mask: Any) -> History:
        """Gives the history of the cache's first `seen` tokens, for sequences that go on at `positions`."""
        history, (counted, starts) = vars(cache).get("_ropekit"), _without_padding(seen, positions, mask)
        if history is None or history.positions.shape[1] < seen:
            # Another model has filled it. While that ran as trained, counting back gives the positions.
            past = (starts - counted.flip(1).cumsum(1).flip(1)).clamp(min=0)
            rotations = self._rotations(past)
            if history is not None or any(x != self._rotations(0 * starts)[0] for x in rotations):
                raise ValueError(
                    "this cache has tokens of an unknown rotation, as the extended model did not put them "
                    "there; start a new cache, or give it one that is no longer than the trained length"
                )
            return History(past, rotations)
        # Its rows may have been reordered, repeated or dropped since. Each goes on from where it ended.
        past = history.positions[:, :seen]
        ends, rows = (past.amax(1) + 1).tolist(), []
        for row, start in enumerate(starts[:, 0].tolist()):
            if len(ends) == len(starts) and (ends[row] == start or start not in ends):
                rows.append(row)
            elif start in ends or len(set(ends)) == 1:
                rows.append(ends.index(start) if start in ends else 0)
            else:
                raise ValueError(f"sequence {row} goes on at position {start}, where none in its cache ended")
        return History(past[rows], [history.rotations[row] for row in rows])


def _without_padding(seen: int, positions: Tensor, mask: Any) -> tuple[Tensor, Tensor]:
    """Gives 1 for each cached token that is not padding, and the position at which each sequence goes on.

    A later turn may start with padding too, whose positions mean nothing.
    """
    batch, tokens = positions.shape
    if isinstance(mask, Tensor) and mask.ndim == 2 and mask.shape[1] >= seen + tokens:
        mask = mask.to(positions.device, torch.int64)
        cached, new = mask[:, :seen], mask[:, seen : seen + tokens]
    else:  # For a static cache, `generate` has replaced that mask. It puts padding at position 0.
        cached, new = positions.new_ones(batch, seen), (positions > 0).long()
    first = positions.gather(1, new.argmax(1, keepdim=True))
    return cached, torch.where(new.bool().any(1, keepdim=True), first, cached.sum(1, keepdim=True))


def _by_name(decoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Gives the arguments of a call. The cache is under "cache", whichever of its names the caller used."""
    names = inspect.signature(decoder.forward).parameters if args else ()
    given = dict(zip(names, args, strict=False)) | kwargs
    return given | {"cache": given.get("past_key_values") if given.get("cache") is None else given["cache"]}


def _positions(given: Mapping[str, Any], seen: int) -> Tensor:
    """Gives the `[batch, tokens]` positions of a call, by the rule of every decoder where it has none."""
    tokens = given["inputs_embeds"] if given.get("input_ids") is None else given["input_ids"]
    positions = given.get("position_ids")
    if positions is None:
        positions = torch.arange(seen, seen + tokens.shape[1], device=tokens.device)
    if positions.is_floating_point():
        raise ValueError("an extended model cannot convert keys at fractional positions; pass integers")
    return positions.expand(tokens.shape[:2]).to(torch.int64, copy=True)
