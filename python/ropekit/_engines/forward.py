"""The one `forward` of every fused attention module. A compiler can trace all of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ropekit._arguments import PagedCache
from ropekit._engines.step import Operands, Step, child_named

Heads = tuple[Tensor, Tensor | None, Tensor | None]  # Q, K and V.

# The slots of a trial lie in two blocks of this size.
TRIAL_BLOCK_SIZE = 32

# What models call their projections. Each call looks them up, since an engine may later put LoRA in them.
_JOINED_NAMES = ("qkv_proj", "query_key_value", "wqkv")
_OUTPUT_NAMES = ("o_proj", "out_proj", "dense", "wo")


class Attention(Protocol):
    """An engine's side of one layer. Building one raises ValueError if the layer cannot be served.

    Attributes:
        layer: The engine's module that attends, given Q, K and V.
        heads: The numbers of heads of Q, K and V on this rank.
        widths: The channels of a head of each.
        arguments: The arguments that the engine adds to a `forward`, with values for a trial run.
    """

    layer: nn.Module
    heads: tuple[int, int, int]
    widths: tuple[int, int, int]
    arguments: Mapping[str, object]

    def observe(self, *args: Any, **kwargs: Any) -> Heads:
        """Gives what `layer` would attend to in this call. It refuses a call that it could not repeat."""

    def trial_caches(self, k: Tensor, v: Tensor, slots: Tensor) -> tuple[PagedCache, PagedCache]:
        """Gives two small caches like the layer's. The engine's own code has stored K and V in the second."""

    def adopt(self, step: Step) -> None:
        """Keeps a step that has passed every check. Nothing else here changes the engine."""

    def attend(self, operands: Operands, given: Mapping[str, Any]) -> Tensor:
        """Runs the step and then attention. `given` holds the arguments of the module's `forward`."""


@dataclass(frozen=True)
class Fused:
    """What `forward` knows about its module.

    Attributes:
        stock: The module's own `forward`.
        parameters: The names of its parameters, in order.
        table_width: The columns of the cosines that a transformers module was proven with, or else None.
    """

    attention: Attention
    stock: Callable[..., Any]
    parameters: tuple[str, ...]
    table_width: int | None


def forward(module: Any, *args: Any, **kwargs: Any) -> Any:
    fused: Fused = module.ropekit_fused
    given = {**dict(zip(fused.parameters, args, strict=False)), **kwargs}
    if fused.table_width is not None:
        # Here the caller chooses the rotation, and a model may give some of its layers another, or none.
        tables = given.get("position_embeddings")
        if tables is None or tables[0].shape[-1] != fused.table_width:
            return fused.stock(*args, **kwargs)
    return run(module, fused.attention, given, fused.attention.attend)


def run(
    module: Any,
    attention: Attention,
    given: Mapping[str, Any],
    attend: Callable[[Operands, Mapping[str, Any]], Tensor],
) -> Any:
    from_transformers = "position_embeddings" in given
    angles = list(given["position_embeddings"]) if from_transformers else [given["positions"]]
    q, k, v = _project(module, attention, given["hidden_states"])
    output = attend(Operands(q, k, v, angles, _q_factor(module, given)), given)
    if given.get("skip_o_proj"):
        return output
    if (projection := child_named(module, _OUTPUT_NAMES)) is None:
        raise ValueError("it has no output projection by a known name")
    # transformers adds an axis for the batch, and returns the attention weights too.
    return (_call(projection, output[None]), None) if from_transformers else _call(projection, output)


def _project(module: Any, attention: Attention, hidden: Any) -> Heads:
    sizes = [heads * width for heads, width in zip(attention.heads, attention.widths, strict=True)]
    if (joined := child_named(module, _JOINED_NAMES)) is not None:
        parts = list(_call(joined, hidden).split(sizes, -1))
    elif hasattr(module, "kv_lora_rank"):
        parts = _project_latent(module, hidden, sizes)
    elif hasattr(module, "k_proj"):
        parts = [_call(projection, hidden) for projection in (module.q_proj, module.k_proj, module.v_proj)]
    else:
        return _call(module.q_proj, hidden).view(-1, attention.heads[0], attention.widths[0]), None, None
    q, k, v = (parts[i].view(-1, attention.heads[i], attention.widths[i]) for i in range(3))
    return q, k, v


def _project_latent(module: Any, hidden: Any, sizes: list[int]) -> list[Tensor]:
    if module.q_lora_rank is None:
        v, k = _call(module.kv_a_proj_with_mqa, hidden).split([sizes[2], sizes[1]], -1)
        return [_call(module.q_proj, hidden), k, v]
    q, v, k = _call(module.fused_qkv_a_proj, hidden).split([module.q_lora_rank, sizes[2], sizes[1]], -1)
    return [_call(module.q_b_proj, module.q_a_layernorm(q)), k, v]


def _q_factor(module: Any, given: Mapping[str, Any]) -> Tensor | None:
    """Mistral's long-context models scale Q by position. With MLA, the caller has the factors."""
    factor: Tensor | None = given.get("llama_4_scaling")
    if getattr(module, "do_llama_4_scaling", False):
        factor = module._get_llama_4_attn_scale(given["positions"])
    return None if factor is None else factor.flatten().to(torch.float32)


def _call(projection: Callable[[Any], Any], x: Any) -> Tensor:
    """An engine's linear layer may also return a bias that it has not added."""
    result = projection(x)
    output: Tensor = result[0] if isinstance(result, tuple) else result
    return output
