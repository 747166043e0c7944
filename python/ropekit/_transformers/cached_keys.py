"""Finds the rotated keys in a transformers cache, and converts them from one rotation to another."""

import inspect
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from ropekit._fusion.kernel import kernel_runs_on
from ropekit._model import PAIRINGS, Pairing
from ropekit._rope import Rope
from ropekit._transformers.angles import Rotation, Tables, each_table
from ropekit._transformers.following import Reading

# The rotation of each layer type.
Rotations = Mapping[str | None, Rotation]

# These of transformers' cache layers hold their keys as they were given, with the oldest first.
_PLAIN_LAYERS = {
    *("DynamicLayer", "DynamicSlidingWindowLayer", "StaticLayer", "StaticSlidingWindowLayer"),
    *("LinearAttentionLayer", "LinearAttentionAndFullAttentionLayer"),
    *("LinearAttentionAndSlidingWindowAttentionLayer", "LinearAttentionAndStaticFullAttentionLayer"),
    *("LinearAttentionAndStaticSlidingWindowAttentionLayer", "DummyLayer"),
}
_PROBE_POSITIONS = (0, 1, 2, 5)


@dataclass(frozen=True)
class Place:
    """Where one layer of a cache holds rotated channels, and how they were rotated."""

    layer: int
    tensor: str  # It is "keys", or "values" for MLA, whose latent takes the place of the keys.
    layer_type: str | None
    pairing: Pairing
    offset: int
    direction: int
    is_scaled: bool  # A norm after the rotation takes the attention factor out again.

    def rope(self, head_dim: int, rotations: Rotations) -> Rope:
        rotation = rotations[self.layer_type]
        return Rope(
            head_dim,
            pairing=self.pairing,
            rotary_dim=rotation.rotary_dim,
            rotary_offset=self.offset,
            inv_freq=[self.direction * frequency for frequency in rotation.inv_freq],
            attention_factor=rotation.attention_factor if self.is_scaled else 1,
        )


def cache_keyword(model: nn.Module) -> str:
    """Gives the name of a model's cache among its arguments and outputs, which differs between releases."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def check_cache(cache: Any) -> None:
    """Refuses a cache whose keys are not plain tensors that can be rewritten."""
    if not isinstance(cache, transformers.Cache) or type(cache).update is not transformers.Cache.update:
        problem = f"a {type(cache).__name__}, which stores keys in its own way"
    elif cache.offloading:
        problem = "an offloaded cache"
    else:
        kinds = {cache.layer_class_to_replicate, *map(type, cache.layers)} - {None}
        others = [
            x
            for x in kinds
            if x.__name__ not in _PLAIN_LAYERS or x.__module__ != transformers.Cache.__module__
        ]
        if not others:
            return
        problem = f"a cache of {others[0].__name__}"
    raise ValueError(f"an extended model cannot convert {problem}; use a DynamicCache or a StaticCache")


def convert(
    cache: Any,
    places: list[Place],
    row: int,
    positions: Tensor,
    old: Rotations,
    new: Rotations,
    threads: int | None,
) -> None:
    """Converts one sequence of a batch in place. `positions` are those of every token that it has seen."""
    ropes: dict[tuple[Place, int], tuple[Rope, Rope]] = {}
    for place in (x for x in places if old[x.layer_type] != new[x.layer_type]):
        # A static layer has room to spare, and a sliding one has dropped its oldest tokens.
        keys = getattr(cache.layers[place.layer], place.tensor)[row, :, : len(positions)].transpose(0, 1)
        kind = replace(place, layer=0), keys.shape[-1]
        if kind not in ropes:
            ropes[kind] = place.rope(keys.shape[-1], old), place.rope(keys.shape[-1], new)
        _convert(keys, *ropes[kind], positions[len(positions) - len(keys) :], threads)


def _convert(keys: Tensor, old: Rope, new: Rope, positions: Tensor, threads: int | None = None) -> None:
    reachable = keys if kernel_runs_on(keys) and keys.stride(-1) == 1 else keys.cpu().contiguous()
    old.convert_(reachable, new, positions.to(reachable.device), threads=threads)
    if reachable is not keys:
        keys.copy_(reachable)


def find_places(decoder: Any, rotary: nn.Module, readings: Mapping[str | None, Reading]) -> list[Place]:
    """Fills a cache with no rotation and another with a fast one, and finds what converts one to the other.

    Raises:
        ValueError: No conversion does.
    """
    still, fast = {}, {}
    for number, (layer_type, reading) in enumerate(readings.items(), 1):
        pairs = len(reading.rotation.inv_freq)
        still[layer_type] = Rotation.of([0.0] * pairs, 1.0, [0] * pairs)
        fast[layer_type] = Rotation.of([(1 - i / pairs / 2) / number for i in range(pairs)], 1.5, [0] * pairs)
    before, after = (_fill(decoder, rotary, readings, rotations) for rotations in (still, fast))
    check_cache(after)
    places = []
    for layer, name in itertools.product(range(len(after.layers)), ("keys", "values")):
        source, wanted = (getattr(cache.layers[layer], name, None) for cache in (before, after))
        if source is None or wanted is None or torch.equal(source, wanted):
            continue
        source, wanted = (x[0].transpose(0, 1).cpu() for x in (source, wanted))
        allowed = max(4 * torch.finfo(wanted.dtype).eps, 1e-5) * wanted.float().norm()
        head_dim, positions = wanted.shape[-1], torch.tensor(_PROBE_POSITIONS[-len(wanted) :])
        for place in _usual_places(layer, name, head_dim, fast):
            keys = source.float().clone()
            _convert(keys, place.rope(head_dim, still), place.rope(head_dim, fast), positions)
            if (keys - wanted).norm() <= allowed:
                places.append(place)
                break
        else:
            raise ValueError(
                f"position does more to the cached keys of layer {layer} than rotate them, as with a "
                "weighted norm after the rotation, so they cannot be converted"
            )
    return places


def _usual_places(layer: int, tensor: str, head_dim: int, rotations: Rotations) -> Iterator[Place]:
    for layer_type, rotation in rotations.items():
        offsets = sorted({0, head_dim - rotation.rotary_dim}) if rotation.rotary_dim <= head_dim else []
        for is_scaled, direction, offset, pairing in itertools.product(
            (True, False), (1, -1), offsets, PAIRINGS
        ):
            yield Place(layer, tensor, layer_type, pairing, offset, direction, is_scaled)


def _fill(
    decoder: Any, rotary: nn.Module, readings: Mapping[str | None, Reading], rotations: Rotations
) -> Any:
    """Runs a few tokens. Attention gets only zeros, so a layer's input is the same under any rotation."""
    cache = transformers.DynamicCache(config=decoder.config)

    def update(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        return tuple(map(torch.zeros_like, transformers.DynamicCache.update(cache, *args, **kwargs)))

    def tables(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], theirs: Tables) -> Tables:
        given = dict(zip(("x", "position_ids", "layer_type"), args, strict=False)) | kwargs
        layer_type = None if None in readings else given["layer_type"]
        cos_sin = rotations[layer_type].cos_sin(given["position_ids"][None])
        return readings[layer_type].layout.write(cos_sin, each_table(theirs)[0])

    vars(cache)["update"] = update
    embedding = decoder.get_input_embeddings()
    positions = torch.tensor(
        [_PROBE_POSITIONS], device="cpu" if decoder.device.type == "meta" else decoder.device
    )
    ids = (positions + embedding.num_embeddings // 2) % embedding.num_embeddings
    training = [module for module in decoder.modules() if module.training]
    try:
        decoder.eval()
        with rotary.register_forward_hook(tables, with_kwargs=True), torch.no_grad():
            inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": torch.ones_like(ids)}
            decoder.forward(**inputs, **{cache_keyword(decoder): cache}, use_cache=True)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"it does not run on token ids with a DynamicCache ({error!r})") from error
    finally:
        for module in training:
            module.training = True
    return cache
