"""Runs a model with its attention handed to us, and with nothing of tokens-by-tokens size."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

_IMPLEMENTATION = "ropekit_capture"
_QUERIES_AT_ONCE = 512  # A guess. A window's mask has this many rows.


@dataclass(frozen=True)
class Mask:
    """The rule that transformers would have made a mask from."""

    rule: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    local_size: int | None  # The length of a sliding window, or of a chunk.
    is_chunked: bool
    device: torch.device

    def allows(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Says whether each query sees its key. The two broadcast, and must lie within the text."""
        queries, keys = torch.broadcast_tensors(queries.to(self.device), keys.to(self.device))
        first = queries.new_zeros(())
        return self.rule(first, first, queries, keys).expand(queries.shape)


def in_window(queries: Tensor, keys: Tensor, window: int | None) -> Tensor:
    causal = keys <= queries
    return causal if window is None else causal & (keys > queries - window)


@dataclass(frozen=True)
class Call:
    """What a layer passes to its attention function. Each tensor is `[1, heads, tokens, channels]`."""

    module: nn.Module
    q: Tensor
    k: Tensor
    v: Tensor
    mask: object
    options: Mapping[str, Any]

    @property
    def scale(self) -> float:
        given = self.options.get("scaling")
        return float(self.q.shape[-1] ** -0.5 if given is None else given)

    def for_each_query_head(self, x: Tensor) -> Tensor:
        return x.repeat_interleave(self.q.shape[1] // x.shape[1], 1)

    def attend(self, window: int | None) -> Tensor:
        """Gives the output of causal attention, in the shape of `q` but with the channels of `v`."""
        # torch stores the whole score matrix for operands of unequal width, and on some devices for GQA.
        width, tokens = max(self.q.shape[-1], self.v.shape[-1]), self.q.shape[2]
        q, k, v = (pad(x.to(self.v.dtype), (0, width - x.shape[-1])) for x in (self.q, self.k, self.v))
        k, v = self.for_each_query_head(k), self.for_each_query_head(v)
        if window is None or window >= tokens:
            output = scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
        else:
            output, positions = torch.empty_like(q), torch.arange(tokens, device=q.device)
            for start in range(0, tokens, _QUERIES_AT_ONCE):
                queries = slice(start, start + _QUERIES_AT_ONCE)
                keys = slice(max(start - window + 1, 0), queries.stop)
                mask = in_window(positions[queries, None], positions[keys], window)
                output[:, :, queries] = scaled_dot_product_attention(
                    q[:, :, queries], k[:, :, keys], v[:, :, keys], mask, scale=self.scale
                )
        return output[..., : self.v.shape[-1]]

    def own_function(self) -> Callable[..., tuple[Tensor, Tensor]] | None:
        """Finds the function that gives this layer's weights when the model's attention is "eager"."""
        for owner in type(self.module).__mro__:
            names = getattr(inspect.unwrap(getattr(owner, "forward", len)), "__globals__", {})
            if function := names.get("eager_attention_forward"):
                return function  # type: ignore[no-any-return]
        return None


_handler: ContextVar[Callable[[Call], Tensor]] = ContextVar("ropekit attention handler")


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: object, **options: Any
) -> tuple[Tensor, None]:
    output = _handler.get()(Call(module, query, key, value, attention_mask, options))
    return output.transpose(1, 2).contiguous(), None


def _mask(
    mask_function: Any, local_size: int | None = None, config: Any = None, device: Any = "cpu", **_: Any
) -> Mask:
    is_chunked = local_size is not None and local_size == getattr(config, "attention_chunk_size", None)
    return Mask(mask_function, local_size, is_chunked, torch.device(device))


def run(model: nn.Module, handler: Callable[[Call], Tensor], **inputs: Any) -> Any:
    """Calls a model that is `borrowed`. `handler` gives the output of each attention."""
    token = _handler.set(handler)
    try:
        # Without a padding mask, transformers takes a jump in the positions for the start of another text.
        return model(**inputs, attention_mask=torch.ones_like(inputs["input_ids"]), use_cache=False)
    finally:
        _handler.reset(token)


@contextlib.contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """Readies a model for `run`, and afterwards gives each module back its class, attributes and buffers.

    That also undoes a patch, and what dynamic NTK remembers of a long sequence.
    """
    transformers.AttentionInterface.register(_IMPLEMENTATION, _attention)
    transformers.AttentionMaskInterface.register(_IMPLEMENTATION, _mask)
    modules = list(model.modules())
    configs = [vars(module).get("config") for module in modules]
    configs = [config for config in configs if isinstance(config, transformers.PreTrainedConfig)]
    kinds = [type(module) for module in modules]
    states = [*map(vars, [*modules, *configs]), *(vars(module)["_buffers"] for module in modules)]
    saved = [copy.copy(state) for state in states]
    try:
        model.eval()
        for config in configs:
            vars(config)["_attn_implementation_internal"] = _IMPLEMENTATION
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module, kind in zip(modules, kinds, strict=True):
            module.__class__ = kind
        for state, before in zip(states, saved, strict=True):
            state.clear()
            state.update(before)
