"""Fuses the layers of a loaded model that can be, and says what became of the rest."""

from collections import Counter
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._engines import forward, proof, tables, transformers_tables
from ropekit._engines.forward import Attention
from ropekit._transformers.rotary import is_named_rotary, is_rotary


def serve(
    model: nn.Module,
    mode: str,
    layer_types: tuple[type, ...],
    attention_of: Callable[[Any], Attention],
    like: Tensor,
) -> str:
    """Changes the model in place, and returns a line for the engine's log.

    Args:
        mode: "exact" or "table".
        layer_types: The engine's classes that attend. A module with such a child is an attention module.
        attention_of: Gives the engine's side of one of those children.
        like: A tensor with the model's dtype and device.
    """
    with torch.no_grad():
        inexact = _make_exact(model, like) if mode == "exact" else []
        fused, reasons = 0, Counter[str]()
        for module in list(model.modules()):
            layers = [child for child in module.children() if isinstance(child, layer_types)]
            try:
                if len(layers) > 1:
                    raise ValueError("it has several attention layers")
                if layers and "ropekit_fused" not in vars(module):
                    proven = proof.prove(module, attention_of(layers[0]), model, like)
                    vars(module).update(ropekit_fused=proven, forward=MethodType(forward.forward, module))
                fused += len(layers)
            except Exception as error:  # A model's own code may raise anything on a trial's input.
                reasons[f"{type(module).__name__}, since {_reason(error)}"] += len(layers)
    left = [f"It left {count} of {reason}." for reason, count in reasons.items()]
    summary = f"ropekit fused {fused} of {fused + reasons.total()} attention layers, in {mode} mode."
    return " ".join([summary, *left, *dict.fromkeys(inexact)])


def _make_exact(model: nn.Module, like: Tensor) -> list[str]:
    """Gives every rotary layer exact angles, fused or not. It returns a sentence for each that it cannot."""
    inexact = []
    for module in model.modules():
        name = type(module).__name__
        try:
            if name in tables.ANGLES and not is_rotary(module):
                tables.refill_table(module)
            elif is_rotary(module):
                transformers_tables.make_exact(module, like)
            elif is_named_rotary(module) and hasattr(module, "cos_sin_cache"):
                raise ValueError("ropekit does not know it")
        except Exception as error:  # A model's own code may raise anything, and the engine must start.
            inexact.append(f"{name} keeps its own angles, since {_reason(error)}.")
    return inexact


def _reason(error: Exception) -> str:
    text = str(error).partition("\n")[0]
    return text if isinstance(error, ValueError) else f"a trial raised {type(error).__name__}: {text}"
