"""Puts ropekit's rotation into one transformers model, takes it out again, and captures its Q and K."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from torch import Tensor, nn

from ropekit._fusion.classes import move, runs_its_class, stock_class
from ropekit._rope import Rope
from ropekit._scalars import thread_count, wrong_type
from ropekit._transformers import (
    attending,
    capturing,
    classes,
    extending,
    following,
    format1,
    functions,
    rotary,
    saving,
)
from ropekit._transformers.capturing import Capture
from ropekit._transformers.describing import Layer
from ropekit._transformers.extending import extend
from ropekit._transformers.following import Follower

__all__ = ["Capture", "Layer", "capture", "extend", "patch", "unpatch"]

Model = TypeVar("Model", bound=nn.Module)
T = TypeVar("T")

# Pickles of format 1 look for these two names here.
_Forward, _RotaryEmbedding = format1._Forward, format1._RotaryEmbedding


def patch(
    model: Model, *, threads: int | None = None, rope: Rope | Mapping[str, Rope] | None = None
) -> Model:
    """Makes this instance rotate Q and K with exact angles, and returns it. Other instances stay as they are.

    The rotation is found by calling the model's own code, and nothing changes unless ropekit reproduces it.
    The rotary module gives exact tables. A layer with a QK norm applies that norm and those tables in one
    call, and any other layer stays as it is. A vision tower gets exact angles too, and `rope` never applies
    to it. Patching again replaces the earlier patch.

    Args:
        model: A transformers model, a module that holds one, or a part with a rotary module.
        threads: The most CPU threads for a call; by default as many as torch uses at the time.
        rope: A rotation to use in place of the model's own, with the model's pairing and `rotary_dim`. One
            Rope serves every layer. A mapping from layer types, such as "full_attention", changes only those.
            The model gets a config that describes it. If none can, `save_pretrained` raises ValueError.

    Raises:
        TypeError: The model has no rotary module that takes position ids.
        ValueError: ropekit cannot reproduce the model's rotation, `rope` does not fit the model, or another
            library has replaced the rotary module's `forward`.
    """
    _check_model(model)
    thread_count(threads)  # This refuses a bad value now, and not in the first forward pass.
    for value in rope.values() if isinstance(rope, Mapping) else [] if rope is None else [rope]:
        if not isinstance(value, Rope):
            raise wrong_type("rope", value, "a Rope, or a dict from layer types to Ropes")
    earlier = format1.remove(model)
    try:
        followers = _plan(model, threads, rope)
    except BaseException:
        for module, name, value in earlier:
            setattr(module, name, value)
        raise
    # Nothing has changed until here, when all of the model has been accepted.
    extending.remove(model)
    saving.restore(model.modules())
    for module, follower in followers.items():
        vars(module)["_ropekit"] = follower
        move(module, classes.rotary_class(stock_class(module)))
    classes.fuse_norms(model, threads)
    saving.describe(followers)
    return model


def unpatch(model: Model) -> Model:
    """Gives the model its stock rotation back, and returns it. One that is not patched stays as it is."""
    _check_model(model)
    format1.remove(model)
    extending.remove(model)
    saving.restore(model.modules())
    for module in model.modules():
        if (stock := stock_class(module)) is not type(module):
            move(module, stock)
            vars(module).pop("_ropekit", None)
    return model


@overload
def capture(
    model: nn.Module, input_ids: Tensor | Sequence[int], each: None = None, *, threads: int | None = None
) -> Capture[Layer]: ...
@overload
def capture(
    model: nn.Module,
    input_ids: Tensor | Sequence[int],
    each: Callable[[Layer], T],
    *,
    threads: int | None = None,
) -> Capture[T]: ...
def capture(
    model: nn.Module,
    input_ids: Tensor | Sequence[int],
    each: Callable[[Layer], Any] | None = None,
    *,
    threads: int | None = None,
) -> Capture[Any]:
    """Runs a model on one text, and gives each attention layer's unrotated Q and K, Rope, scale and window.

    The model runs in evaluation mode with exact angles, as `patch` would make it, and is left as it was. Each
    layer is checked against the model's own attention weights. Memory is linear in the tokens.

    Args:
        model: A causal transformers model, stock or patched. No other thread may use it meanwhile.
        input_ids: `[tokens]` or `[1, tokens]`, with no padding. Their positions count from 0.
        each: Is called with each Layer as the model reaches it, and its result is kept in the Layer's place.
            Only one layer's Q and K are then held at a time.
        threads: The most CPU threads for a rotation; by default torch's count.

    Raises:
        TypeError: The model has no rotary module that takes the positions of a sequence.
        ValueError: `patch` refuses the model, or a softmax of rotated and scaled products over a causal
            window does not describe one of its layers.
    """
    ids = capturing.checked_ids(model, input_ids)
    thread_count(threads)
    if each is not None and not callable(each):
        raise wrong_type("each", each, "a function of a Layer")
    with attending.borrowed(model):
        if not capturing.patched_rotary_modules(model):
            patch(model, threads=threads)
        if not capturing.patched_rotary_modules(model):
            raise TypeError(f"{type(model).__name__} has no rotary module that takes a sequence's positions")
        return capturing.capture(model, ids, (lambda layer: layer) if each is None else each, threads)


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise wrong_type("model", model, "a transformers model")


def _plan(
    model: nn.Module, threads: int | None, rope: Rope | Mapping[str, Rope] | None
) -> dict[nn.Module, Follower]:
    """Gives the state of each rotary module."""
    names = {module: name or "the model" for name, module in model.named_modules()}
    followers, towers_refused = {}, []
    for module in filter(rotary.is_rotary, names):
        sources = []
        try:
            with following.probing(f"{names[module]} ({type(module).__name__})"):
                if sources := _sources(module):
                    followers[module] = _follower(model, module, sources, threads, rope)
        except ValueError as refusal:
            if not any(source.grid_rank for source in sources):
                raise
            towers_refused.append(refusal)  # The rest of the model does not depend on a tower's angles.
    if towers_refused and not followers:
        raise towers_refused[0]
    if not followers:
        others = sorted({type(module).__name__ for module in names if rotary.is_named_rotary(module)})
        raise TypeError(
            f"{type(model).__name__} has no rotary module that turns position_ids into a row of cosines and "
            "sines for each token" + (f"; {others[0]} works in another way" if others else "")
        )
    if rope is not None and all(follower.is_tower for follower in followers.values()):
        raise ValueError(
            f"rope replaces a sequence's rotation, but {type(model).__name__} only rotates a grid"
        )
    layer_types = sorted({name for follower in followers.values() for name in follower.readings if name})
    if isinstance(rope, Mapping) and (unknown := [name for name in rope if name not in layer_types]):
        advice = (
            f"the model's are {layer_types}" if layer_types else "the model has one rotation; pass a Rope"
        )
        raise ValueError(f"rope has the layer type {unknown[0]!r}, but {advice}")
    return followers


def _sources(module: nn.Module) -> list[rotary.Source]:
    """Gives the stock code of each layer type, or nothing if the module does not turn ids into tables."""
    stock = stock_class(module)
    module = rotary.with_values(module, stock)
    found = [rotary.with_rows(rotary.Source(module, stock.forward, x)) for x in rotary.layer_types(module)]
    return [] if None in found else [source for source in found if source is not None]


def _follower(
    model: nn.Module,
    module: nn.Module,
    sources: list[rotary.Source],
    threads: int | None,
    rope: Rope | Mapping[str, Rope] | None,
) -> Follower:
    readings = {}
    for source in sources:
        reading = following.probe(source)
        chosen = rope.get(source.layer_type or "") if isinstance(rope, Mapping) else rope
        if chosen is not None and not source.grid_rank:
            forms = functions.find_forms(model, reading.layout, reading.rotation.rotary_dim)
            reading = following.choose(reading, chosen, forms)
        readings[source.layer_type] = reading
    if not runs_its_class(module):
        raise ValueError("another library has replaced its forward")
    return Follower(rotary.parameter_names(stock_class(module).forward), readings, threads)
