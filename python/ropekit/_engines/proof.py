"""Runs an attention module's own `forward` and ours on a few tokens, and finds the step that matches.

The projections and attention are stood in for, so a trial needs no cache, no matrix product and no other
rank, and can choose what the norms and the rotation are given. Those two run their real kernels.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from ropekit._arguments import PagedCache
from ropekit._engines import forward, transformers_tables
from ropekit._engines.forward import Attention, Fused, Heads
from ropekit._engines.step import Operands, Step, norms_of, possible_steps, weight_of
from ropekit._engines.tables import ANGLES, table_of
from ropekit._transformers.rotary import sample_ids

_TOKENS = sample_ids(0, 1).numel()
# An engine leaves these of transformers' arguments empty.
_EMPTY = ("attention_mask", "cache", "cache_position", "past_key_values", "use_cache")


def prove(module: nn.Module, attention: Attention, model: nn.Module, like: Tensor) -> Fused:
    """Raises unless our `forward` does what the module's does. `like` has the model's dtype and device."""
    signature = inspect.signature(module.forward).parameters.values()
    parameters = tuple(each.name for each in signature if each.kind is not each.VAR_KEYWORD)
    trial = _Trial(module, attention, like)
    rotary = None if "position_embeddings" in parameters else _engine_rotary(module)
    given = trial.arguments(parameters, rotary, model)
    with trial.standing_in():
        theirs, their_calls = trial.record(lambda: module.forward(**given))
        ours, our_calls = trial.record(lambda: forward.run(module, attention, given, trial.attend))
        if not (_agree(ours, theirs) and _agree(our_calls, their_calls)):
            raise ValueError("it does more around attention than project")
        if trial.operands is None or trial.observed is None:
            raise ValueError("it does not call its attention")
        steps = possible_steps(module, rotary, trial.operands)
        step = next((step for step in steps if _agree(_results(step, trial.operands), trial.observed)), None)
        if step is None:
            raise ValueError("no fused step gives its Q, K and V")
        _check_store(attention, step, trial.operands, trial.observed)
    attention.adopt(step)
    width = trial.operands.angles[0].shape[-1] if rotary is None else None
    return Fused(attention, module.forward, parameters, width)


class _Trial:
    """The inputs of one module's two runs, and what those runs hand to its children."""

    def __init__(self, module: nn.Module, attention: Attention, like: Tensor) -> None:
        self.module, self.attention, self.like = module, attention, like
        # SGLang has already wrapped some of them for LoRA.
        inner = {name: getattr(child, "base_layer", child) for name, child in module.named_children()}
        self.linear = {name: x for name, x in inner.items() if hasattr(x, "output_partition_sizes")}
        if not self.linear:
            raise ValueError("it has none of the engine's linear layers")
        # The others run their real kernels, and a GPU's would fault on the host's memory.
        for name, child in inner.items():
            runs = name not in self.linear and child is not attention.layer
            if runs and any(weight.device.type != like.device.type for weight in child.parameters()):
                raise ValueError(f"its {name} is offloaded")
        self.calls: dict[str, object] = {}
        self.operands: Operands | None = None
        self.observed: Heads | None = None

    def noise(self, name: str, *shape: int) -> Tensor:
        """Each name has its own values, which are the same in every run and every process."""
        generator = torch.Generator().manual_seed(sum(name.encode()))
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(self.like)

    def rows(self, name: str, width: int) -> Tensor:
        """Small tokens show a norm's eps, and large ones show a clamp."""
        return self.noise(name, _TOKENS, width) * torch.logspace(-3, 3, _TOKENS).to(self.like)[:, None]

    def arguments(
        self, parameters: tuple[str, ...], rotary: nn.Module | None, model: nn.Module
    ) -> dict[str, Any]:
        first: Any = next(iter(self.linear.values()))
        hidden = self.noise("hidden_states", _TOKENS, first.input_size)
        known = dict.fromkeys(_EMPTY) | dict(self.attention.arguments)
        known |= {"llama_4_scaling": self.noise("factor", _TOKENS, 1, 1).abs() + 1, "skip_o_proj": False}
        given: dict[str, Any]
        if rotary is None:
            ids, tables = transformers_tables.sample(self.module, model)
            given = {"hidden_states": hidden[None], "position_ids": ids.to(hidden.device)}
            given["position_embeddings"] = tuple(table.to(hidden) for table in tables)
        else:
            axes = len(getattr(rotary, "mrope_section", None) or ())
            ids = sample_ids(axes, len(table_of(rotary)) - 1).flatten(1).squeeze(0)
            given = {"hidden_states": hidden, "positions": ids.to(hidden.device)}
        for name in parameters:
            if name not in known and name not in given:
                raise ValueError(f"its forward takes {name}, which ropekit does not know")
        return {name: known[name] for name in parameters if name in known} | given

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """The norms get weights that differ by channel, since equal ones would hide their order."""
        with ExitStack() as stack:
            for name, layer in self.linear.items():
                outer = getattr(self.module, name)
                stack.enter_context(patch.dict(vars(outer), forward=self._linear(name, layer)))
            stack.enter_context(patch.dict(vars(self.attention.layer), forward=self._observe))
            for index, norm in enumerate(norms_of(self.module)):
                if (weight := weight_of(norm)) is not None:
                    stack.callback(setattr, weight, "data", weight.data)
                    weight.data = (1 + self.noise(f"norm {index}", *weight.shape) / 2).to(weight)
            yield

    def record(self, run: Callable[[], object]) -> tuple[object, dict[str, object]]:
        self.calls = {}
        return run(), self.calls

    def attend(self, operands: Operands, given: Mapping[str, Any]) -> Tensor:
        self.operands = operands
        return self._attention_output()

    def _observe(self, *args: Any, **kwargs: Any) -> Tensor:
        if self.observed is not None:
            raise ValueError("it calls its attention twice")
        sizes = zip(self.attention.observe(*args, **kwargs), self.attention.widths, strict=True)
        q, k, v = (None if x is None else x.reshape(_TOKENS, -1, width).clone() for x, width in sizes)
        self.observed = None if q is None else (q, k, v)
        return self._attention_output()

    def _attention_output(self) -> Tensor:
        width = getattr(self.attention.layer, "v_head_dim", self.attention.widths[2])
        return self.rows("attention", self.attention.heads[0] * width)

    def _linear(self, name: str, layer: Any) -> Callable[..., object]:
        def stand_in(x: Tensor, *args: object, **kwargs: object) -> object:
            self.calls[name] = x.clone(), args, kwargs
            output = self.rows(name, sum(layer.output_partition_sizes)).view(*x.shape[:-1], -1)
            bias = self.noise("bias", output.shape[-1]) if layer.skip_bias_add else None
            return (output, bias) if getattr(layer, "return_bias", True) else output

        return stand_in


def _engine_rotary(module: nn.Module) -> nn.Module:
    """A few positions cannot vouch for a class that might do anything at the others."""
    rotary = getattr(module, "rotary_emb", None)
    if not isinstance(rotary, nn.Module):
        raise ValueError("it has no rotary layer")
    if type(rotary).__name__ not in ANGLES:
        raise ValueError(f"ropekit does not know its {type(rotary).__name__}")
    return rotary


def _results(step: Step, operands: Operands) -> Heads:
    """Gives the step's Q, and the K and V that it stores."""
    q, k, v = operands[:3]
    slots = torch.arange(len(q), device=q.device)
    if k is None or v is None:
        return step.run(operands, None, slots, write_k=False), None, None
    keys, values = k.new_zeros(1, *k.shape), v.new_zeros(1, *v.shape)
    return step.run(operands, PagedCache(keys, values), slots, write_k=False), keys[0], values[0]


def _check_store(attention: Attention, step: Step, operands: Operands, observed: Heads) -> None:
    """The engine quantises values that are already rounded, so a code may differ by one."""
    _, k, v = observed
    if k is None or v is None:
        return
    slots = 5 + 3 * torch.arange(_TOKENS, device=k.device)
    ours, theirs = attention.trial_caches(k, v, slots)
    step.run(operands, ours, slots, write_k=False)
    for field in dataclasses.fields(PagedCache):
        mine, stock = getattr(ours, field.name), getattr(theirs, field.name)
        if isinstance(mine, Tensor) and mine.dim() > 2:
            mine, stock = mine.float().flatten(2), stock.float().flatten(2)
            stock = stock.where(stock.isfinite(), mine)  # torch's own conversion to FP8 does not saturate.
            # The codes of e5m2 are up to a quarter apart, and a conversion may flush e4m3 below 2^-6.
            if not ((mine - stock).abs() <= stock.abs().amax(2, keepdim=True) / 4 + 2.0**-6).all():
                raise ValueError("its back end lays out its cache otherwise")


def _agree(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(_agree(ours[name], theirs[name]) for name in ours)
    if isinstance(ours, tuple):
        return len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    return _close(ours, theirs) if isinstance(ours, Tensor) else bool(ours == theirs)


def _close(ours: Tensor, theirs: Tensor) -> bool:
    """An engine rounds after each operation, which moves a channel by a few ulps of its head's largest.

    Those errors mostly cancel over a token, so a factor on all of it shows even if it is smaller.
    """
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    ulp = max(torch.finfo(ours.dtype).eps, 2.0**-18)
    error, theirs = ours.float() - theirs.float(), theirs.float()
    within = error.abs() <= 4 * ulp * theirs.abs().amax(-1, keepdim=True)
    along, length = ((x * theirs).reshape(_TOKENS, -1).sum(1) for x in (error, theirs))
    return bool(within.all() and (along.abs() <= ulp * length).all())
