"""Mixins that give vLLM's rotary layers a `forward` on ropekit's kernels, with each layer's own conventions.

A served layer keeps all of its attributes, and rotates by its table as that is at the time of the call. So it
follows any edit, and agrees with the many models that pass the table to kernels of their own.
"""

import functools
import logging
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ropekit._rope import Rope
from ropekit._vllm.angles import ANGLES, build_rope, refill_table

Rotated = tuple[Tensor, Tensor | None]

# vLLM shows only the loggers under its own name.
logger = logging.getLogger("vllm.ropekit")

# A model may set these after it has built the layer, which then has to prove itself again.
_WATCHED = (
    "cos_sin_cache",
    "long_short_cos_sin_cache",
    "is_neox_style",
    "head_size",
    "rotary_dim",
    "mrope_section",
    "mrope_interleaved",
)


@functools.cache
def log_left_alone(name: str, reason: str) -> None:
    """Logs once for each class and reason, however many layers a model has."""
    logger.warning("ropekit leaves %s alone: %s", name, reason)


class ServedLayer(nn.Module):
    """The first base of a class whose second is one of vLLM's rotary layers.

    Attributes:
        stock_name: The name of that layer's class.
        exact: Whether to refill the layer's table with exact angles.
        rope: The layer's sizes, pairing and axes, or None if it failed its checks and runs vLLM's code.
    """

    stock_name: ClassVar[str]
    exact: ClassVar[bool]
    rope: Rope | None

    # These are vLLM's.
    cos_sin_cache: Tensor
    head_size: int
    rotary_dim: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._prove()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _WATCHED and "rope" in vars(self):
            self._prove()

    def forward(
        self, positions: Tensor, query: Tensor, key: Tensor | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if self.rope is None:
            return super().forward(positions, query, key, *args, **kwargs)
        return self._forward(self.rope, positions, query, key, *args, **kwargs)

    def extra_repr(self) -> str:
        source = "off" if self.rope is None else "exact" if self.exact else "table"
        return f"{super().extra_repr()}, ropekit={source}".removeprefix(", ")

    def _forward(
        self, rope: Rope, positions: Tensor, query: Tensor, key: Tensor | None, offsets: Tensor | None = None
    ) -> Rotated:
        positions = positions if offsets is None else positions + offsets
        # vLLM may pass more positions than tokens.
        ids = positions[: query.shape[0]] if positions.dim() == 1 else positions.flatten()
        return self._rotate(rope, ids, query, key)

    def _rotate(
        self, rope: Rope, ids: Tensor, query: Tensor, key: Tensor | None, inverse: bool = False
    ) -> Rotated:
        tokens = ids.shape[-1]
        if tokens == 0:
            return query, key
        q = query.view(tokens, -1, rope.head_dim)
        k = None if key is None else key.view(tokens, -1, rope.head_dim)
        table = self._table().to(query.device)
        if self._works_in_place():
            rope.apply_(q, k, ids, table=table, inverse=inverse)
            return query, key
        q, k = rope.apply(q, k, ids, table=table, inverse=inverse)
        return q.reshape(query.shape), None if k is None or key is None else k.reshape(key.shape)

    def _works_in_place(self) -> bool:
        """Follows vLLM, whose kernels work in place and whose PyTorch code does not. Models rely on both."""
        return self._kernel_enabled and (
            getattr(self, "rope_is_inplace", True) or not torch.compiler.is_compiling()
        )

    def _table(self) -> Tensor:
        return self.cos_sin_cache

    def _head_dim(self) -> int:
        return self.head_size

    def _stock_result(self, positions: Tensor, query: Tensor, key: Tensor) -> Any:
        stock: Any = super()
        return stock.forward_native(positions, query, key)

    def _prove(self) -> None:
        """Sets `rope` if ropekit reproduces this layer, and otherwise says why not."""
        self.rope = None
        forward_method = getattr(getattr(self, "_forward_method", None), "__name__", "forward_native")
        self._kernel_enabled: bool = forward_method != "forward_native"
        try:
            if self._table().is_meta:
                raise ValueError("its table is on the meta device, so it cannot be checked")
            shape = (
                self._head_dim(),
                self.rotary_dim,
                getattr(self, "is_neox_style", True),
                getattr(self, "mrope_section", None),
                getattr(self, "mrope_interleaved", False),
            )
            rope = build_rope(*shape)
            self._check_result(rope)
            if self.exact:
                refill_table(build_rope(*shape, **ANGLES[self.stock_name](self)), self._table())
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            # Another version of vLLM may lack an attribute, and this build of ropekit may lack the device.
            log_left_alone(self.stock_name, str(error))
        else:
            self.rope = rope

    def _check_result(self, rope: Rope) -> None:
        """Compares a few tokens with the layer's own code, which would show a wrong pairing or axis."""
        table, tokens = self._table(), 4
        # The positions of one token differ from axis to axis.
        positions = (torch.arange(rope.axes * tokens, device=table.device) * 11 % 31 + 1) % len(table)
        positions = positions.view(rope.axes, tokens).squeeze(0)
        values = torch.arange(3 * tokens * self.head_size, device=table.device).sin().to(table.dtype)
        query, key = values.view(tokens, 3, self.head_size).split([2, 1], dim=1)
        ours = self._forward(rope, positions, query.clone(), key.clone())
        theirs = self._stock_result(positions, query.clone(), key.clone())
        bound = (4 * torch.finfo(table.dtype).eps + 1e-4) * table[0].abs().max().clamp(min=1)
        for mine, stock in zip(ours, theirs, strict=True):
            if mine is None or mine.shape != stock.shape or not ((mine - stock).abs() <= bound).all():
                raise ValueError("its own code gives another result on a few tokens")


class MultiAxisLayer(ServedLayer):
    """M-RoPE. Positions are `[tokens]` or `[axes, tokens]`, and vLLM ignores `offsets`."""

    def _forward(
        self, rope: Rope, positions: Tensor, query: Tensor, key: Tensor | None, offsets: Tensor | None = None
    ) -> Rotated:
        return self._rotate(rope, positions, query, key)


class TrailingSliceLayer(ServedLayer):
    """DeepSeek-V4. It rotates the last channels of a head of any size, and can rotate backwards."""

    def _forward(
        self,
        rope: Rope,
        positions: Tensor,
        query: Tensor,
        key: Tensor | None,
        offsets: Tensor | None = None,
        inverse: bool = False,
    ) -> Rotated:
        ids, width = (positions if offsets is None else positions + offsets).flatten(), self.rotary_dim
        q, k = self._rotate(
            rope, ids, query[..., -width:], None if key is None else key[..., -width:], inverse
        )
        if self._works_in_place():
            return query, key
        query = torch.cat([query[..., :-width], q], dim=-1)
        return query, None if k is None or key is None else torch.cat([key[..., :-width], k], dim=-1)

    def _head_dim(self) -> int:
        return self.rotary_dim


class LongRopeLayer(ServedLayer):
    """Phi-3. It has no kernel in vLLM, and one buffer holds its short table and then its long one."""

    long_short_cos_sin_cache: Tensor
    original_max_position_embeddings: int
    use_long_rope: bool

    def _table(self) -> Tensor:
        table, short_rows = self.long_short_cos_sin_cache, self.original_max_position_embeddings
        return table[short_rows:] if self.use_long_rope else table[:short_rows]

    def _stock_result(self, positions: Tensor, query: Tensor, key: Tensor) -> Any:
        q, k = super(ServedLayer, self).forward(positions, query.flatten(1), key.flatten(1))
        return q.view(query.shape), k.view(key.shape)


_MIXINS: dict[str, type[ServedLayer]] = {
    "MRotaryEmbedding": MultiAxisLayer,
    "DeepseekV4ScalingRotaryEmbedding": TrailingSliceLayer,
    "Phi3LongRoPEScaledRotaryEmbedding": LongRopeLayer,
}


def served_class(stock: type[nn.Module], exact: bool) -> type[ServedLayer]:
    """Derives the class that takes the place of `stock`, which is one of those in ANGLES."""
    name = f"Ropekit{stock.__name__}"
    attributes = {"__module__": __name__, "stock_name": stock.__name__, "exact": exact}
    served = type(name, (_MIXINS.get(stock.__name__, ServedLayer), stock), attributes)
    globals()[name] = served  # Pickle looks for it here, and vLLM pickles the guards of a compiled model.
    return served
