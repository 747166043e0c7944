"""Fuses the QK norm and the rotation in one diffusers model, and takes that out again."""

import re
from typing import Any, TypeVar

import torch
from torch import nn

from ropekit._diffusers import proof
from ropekit._diffusers.families import FAMILIES, Family
from ropekit._diffusers.processors import Processor, converted, stock_class
from ropekit._rope import Rope
from ropekit._scalars import thread_count, wrong_type

__all__ = ["patch", "unpatch"]

Model = TypeVar("Model", bound=nn.Module)


def patch(model: Model, *, threads: int | None = None) -> Model:
    """Makes this instance normalise and rotate Q and K in one call, and returns it.

    It serves FLUX, Qwen-Image, HunyuanVideo, Wan, LTX-Video and CogVideoX, by replacing the attention
    processor of each layer that rotates. The angles stay the model's own, as do the weights, any LoRA and the
    attention back end, and gradients still flow. Nothing changes unless each new processor reproduces the
    stock one.

    Args:
        model: The transformer of a pipeline, or a module that holds one.
        threads: The most CPU threads for a call; by default as many as torch now uses.

    Raises:
        TypeError: There is no such transformer in `model`.
        ValueError: A layer has a processor that ropekit does not know, or cannot reproduce.
    """
    _check_model(model)
    thread_count(threads)  # This refuses a bad value now, and not in the first forward pass.
    threads = threads or torch.get_num_threads()
    layers = [
        (name, family, attn)
        for transformer in model.modules()
        for family in FAMILIES
        if isinstance(transformer, family.model)
        for name, attn in transformer.named_modules()
        if re.fullmatch(family.layers, _without_wrappers(name)) and hasattr(attn, "set_processor")
    ]
    if not layers:
        known = ", ".join(family.model.__name__ for family in FAMILIES)
        raise TypeError(f"{type(model).__name__} holds none of the models that ropekit can patch: {known}")
    planned = [(attn, _replacement(name, family, attn, threads)) for name, family, attn in layers]
    for attn, processor in planned:
        attn.set_processor(processor)
    return model


def unpatch(model: Model) -> Model:
    """Gives the model its stock processors back, and returns it. One that is not patched stays as it is."""
    _check_model(model)
    attn: Any
    for attn in model.modules():
        if isinstance(processor := vars(attn).get("processor"), Processor):
            attn.set_processor(converted(processor, stock_class(type(processor))))
    return model


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise wrong_type("model", model, "a diffusers model, such as pipeline.transformer")


def _without_wrappers(name: str) -> str:
    """Wrapping a block, to compile, shard or checkpoint it, adds a private part to the names inside it."""
    return ".".join(part for part in name.split(".") if not part.startswith("_"))


def _replacement(name: str, family: Family, attn: Any, threads: int) -> Processor:
    present = type(attn.processor)
    kind = next((ours for ours in family.processors if present in (ours, stock_class(ours))), None)
    if kind is None:
        known = " and ".join(stock_class(ours).__name__ for ours in family.processors)
        raise ValueError(f"{name} has the processor {present.__name__}, but ropekit knows only {known}")
    try:
        head_dim = getattr(attn, "head_dim", None) or attn.inner_dim // attn.heads
        processor: Processor = converted(
            attn.processor, kind, rope=Rope(head_dim, pairing="interleaved"), threads=threads
        )
        proof.check(family, attn, processor)
    except Exception as error:  # The stock code is another library's, and may raise anything.
        raise ValueError(f"{name} cannot be patched: {error}") from error
    return processor
