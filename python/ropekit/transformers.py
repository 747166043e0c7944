"""Puts ropekit's rotation into one transformers model, takes it out again, and captures its Q and K."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from torch import Tensor, nn

from ropekit._rope import Rope
from ropekit._scalars import thread_count, wrong_type
from ropekit._transformers import (
    attending,
    capturing,
    classes,
    following,
    format1,
    functions,
    rotary,
    saving,
)
from ropekit._transformers.capturing import Capture
from ropekit._transformers.describing import Layer
from ropekit._transformers.extending import extend
from ropekit._transformers.following import Follower, Reading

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
    Only the rotary module changes: it gives exact tables, and the layers apply them with their own code. A
    vision tower that rotates by a grid of patches is left alone. Patching again replaces the earlier patch.

    Args:
        model: A transformers model, a module that holds one, or a part with a rotary module.
        threads: The most CPU threads for making a table; 1 by default.
        rope: A rotation to use in place of the model's own, with the model's pairing and `rotary_dim`. One
            Rope serves every layer. A mapping from layer types, such as "full_attention", changes only those.
            The model gets a config that describes it. If none can, `save_pretrained` raises ValueError.

    Raises:
        TypeError: The model has no rotary module that takes the positions of a sequence.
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
    saving.restore(model.modules())
    for module, follower in followers.items():
        vars(module)["_ropekit"] = follower
        classes.move(module, classes.rotary_class(classes.stock_class(module)))
    saving.describe(followers)
    return model


def unpatch(model: Model) -> Model:
    """Gives the model its stock rotation back, and returns it. One that is not patched stays as it is."""
    _check_model(model)
    format1.remove(model)
    saving.restore(model.modules())
    for module in model.modules():
        if (stock := classes.stock_class(module)) is not type(module):
            classes.move(module, stock)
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
        threads: The most CPU threads for a rotation; 1 by default.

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
        return capturing.capture(model, ids, (lambda layer: layer) if each is None else each, threads)


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise wrong_type("model", model, "a transformers model")


def _plan(
    model: nn.Module, threads: int | None, rope: Rope | Mapping[str, Rope] | None
) -> dict[nn.Module, Follower]:
    """Gives the state of each rotary module."""
    names = {module: name or "the model" for name, module in model.named_modules()}
    followers = {}
    for module in filter(rotary.is_rotary, names):
        with following.probing(f"{names[module]} ({type(module).__name__})"):
            if readings := _read(model, module, rope):
                if not classes.runs_its_class(module):
                    raise ValueError("another library has replaced its forward")
                parameters = rotary.parameter_names(classes.stock_class(module).forward)
                followers[module] = Follower(parameters, readings, threads)
    if not followers:
        others = sorted({type(module).__name__ for module in names if rotary.is_named_rotary(module)})
        raise TypeError(
            f"{type(model).__name__} has no rotary module that turns a sequence's position_ids into a row of "
            "cosines and sines for each token" + (f"; {others[0]} works in another way" if others else "")
        )
    layer_types = sorted({name for follower in followers.values() for name in follower.readings if name})
    if isinstance(rope, Mapping) and (unknown := [name for name in rope if name not in layer_types]):
        advice = (
            f"the model's are {layer_types}" if layer_types else "the model has one rotation; pass a Rope"
        )
        raise ValueError(f"rope has the layer type {unknown[0]!r}, but {advice}")
    return followers


def _read(
    model: nn.Module, module: nn.Module, rope: Rope | Mapping[str, Rope] | None
) -> dict[str | None, Reading]:
    """Probes each layer type of a rotary module. One that takes no sequence of positions gives nothing."""
    readings, stock = {}, classes.stock_class(module)
    module = rotary.with_values(module, stock)
    for layer_type in rotary.layer_types(module):
        source = rotary.with_rows(rotary.Source(module, stock.forward, layer_type))
        if source is None:
            return {}
        reading = following.probe(source)
        if (chosen := rope.get(layer_type or "") if isinstance(rope, Mapping) else rope) is not None:
            forms = functions.find_forms(model, reading.layout, reading.rotation.rotary_dim)
            reading = following.choose(reading, chosen, forms)
        readings[layer_type] = reading
    return readings
