"""Fuses the QK norm and the rotation in one diffusers model, and takes that out again."""

import contextlib
import copy
from typing import Any, TypeVar

from torch import nn

from ropekit._fusion import classes
from ropekit._scalars import thread_count, wrong_type

__all__ = ["patch", "unpatch"]

Model = TypeVar("Model", bound=nn.Module)


def patch(model: Model, *, threads: int | None = None) -> Model:
    """Makes this instance normalise and rotate Q and K in one call, and returns it.

    There is no list of models. Each attention processor keeps its own code, and only its calls of a norm and
    of a rotating function are taken over, once probes have reproduced them. The angles stay the model's own,
    as do the weights, any LoRA and the attention back end, and gradients still flow.

    Args:
        model: The transformer or the ControlNet of a pipeline, or a module that holds one.
        threads: The most CPU threads for a call; by default as many as torch uses at the time.

    Raises:
        TypeError: No layer of `model` calls a rotating function.
        ValueError: One does, but its source cannot be read. Nothing has changed.
    """
    _check_model(model)
    thread_count(threads)  # This refuses a bad value now, and not in the first forward pass.
    planned = []
    for name, layer in model.named_modules():
        try:
            kind = classes.fusing_class(classes.stock_class(_code_of(layer)), threads, everywhere=True)
        except ValueError as error:
            raise ValueError(f"{name or 'the model'} cannot be patched: {error}") from error
        if kind is not None:
            planned.append((layer, kind))
    if not planned:
        raise TypeError(
            f"{type(model).__name__} has no attention processor or layer that calls a rotating function, "
            "such as apply_rotary_emb; if one rotates in its own lines, move those into such a function"
        )
    for layer, kind in planned:
        _move(layer, kind)
        _register(kind)
    return model


def unpatch(model: Model) -> Model:
    """Gives the model its stock processors back, and returns it. One that is not patched stays as it is."""
    _check_model(model)
    for layer in model.modules():
        if classes.is_fusing(code := _code_of(layer)):
            _move(layer, classes.stock_class(code))
    return model


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise wrong_type("model", model, "a diffusers model, such as pipeline.transformer")


def _code_of(layer: nn.Module) -> Any:
    """Gives a layer's processor, or else the layer. A processor with weights is itself one of the modules."""
    return vars(layer).get("processor") or layer


def _move(layer: Any, kind: classes.Kind) -> None:
    if _code_of(layer) is not layer:
        layer.processor = copy.copy(layer.processor)  # Other layers and models may share it.
    classes.move(_code_of(layer), kind)


def _register(kind: classes.Kind) -> None:
    """Skip-layer guidance looks a processor up by its exact class, in a private registry."""
    with contextlib.suppress(ImportError, ValueError):
        from diffusers.hooks._helpers import AttentionProcessorRegistry as Registry

        Registry.register(kind, Registry.get(kind.__base__))
