"""Runs the patched models that were pickled in format 1. `patch` makes none of these objects.

Such a pickle holds the names `_RotaryEmbedding` and `_Forward`, the attributes of the first, and the
constructor's arguments of the second.
"""

from typing import Any

from torch import Tensor, nn

from ropekit._rope import Rope
from ropekit._transformers.angles import Layout, Rotation, Tables
from ropekit._transformers.configs import rope_in_effect


def _rotation_of(rope: Rope) -> Rotation:
    inv_freq = rope.inv_freq.tolist()
    pair_axis = [0] * len(inv_freq) if rope.pair_axis is None else rope.pair_axis.tolist()
    return Rotation.of(inv_freq, rope.attention_factor, pair_axis)


class _RotaryEmbedding(nn.Module):
    """Takes the place of a decoder's `rotary_emb`, and gives the tables of the Ropes that it holds."""

    __module__ = "ropekit.transformers"  # Pickles hold this name.

    stock: nn.Module
    settings: dict[str, Any]
    ropes: dict[str | None, Rope]
    any_length: dict[str | None, bool]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.rotations = {kind: _rotation_of(rope) for kind, rope in self.ropes.items()}

    def forward(self, x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Tables:
        kind = layer_type if layer_type in self.ropes else None
        if not self.any_length[kind]:
            seq_len = max(int(position_ids.max()) + 1, 1)
            lo, hi = self.ropes[kind].valid_lengths
            if not lo <= seq_len <= hi:
                self.ropes[kind] = rope_in_effect(self.settings, kind, seq_len)
                self.rotations[kind] = _rotation_of(self.ropes[kind])
        rotation = self.rotations[kind]
        ids = position_ids.to(x.device).expand(rotation.axes, *position_ids.shape[-2:])
        # Every family that format 1 can hold takes its tables in this layout.
        like = x.new_empty(*ids.shape[1:], rotation.rotary_dim)
        return Layout("cos_sin", "tiled").write(rotation.cos_sin(ids), like)


class _Forward:
    """Stands where a layer's `forward` was replaced. It calls the stock one, on the exact tables."""

    __module__ = "ropekit.transformers"  # Pickles hold this name.

    def __init__(self, layer: nn.Module, threads: int | None) -> None:
        self.layer, self.threads = layer, threads

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.layer).forward(self.layer, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forward, (self.layer, self.threads)


def remove(model: nn.Module) -> list[tuple[nn.Module, str, Any]]:
    """Takes such a patch off. Setting the attributes that this returns puts it back."""
    removed: list[tuple[nn.Module, str, Any]] = []
    for module in list(model.modules()):
        if isinstance(embedding := getattr(module, "rotary_emb", None), _RotaryEmbedding):
            removed.append((module, "rotary_emb", embedding))
            module.rotary_emb = embedding.stock
        for name, value in list(vars(module).items()):
            if isinstance(value, _Forward):
                removed.append((module, name, value))
                delattr(module, name)
                if name != "forward":  # accelerate has wrapped it, and calls it by this name.
                    setattr(module, name, type(module).forward.__get__(module))
    return removed
