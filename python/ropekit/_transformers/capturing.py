"""The passes of a capture: two probes that find each layer's Rope, the text itself, and its losses."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ropekit._rope import Rope
from ropekit._scalars import integer, list_of, wrong_type
from ropekit._transformers import attending, describing
from ropekit._transformers.attending import Call
from ropekit._transformers.describing import Layer, Refusal

T = TypeVar("T")

_PROBE_TOKENS = 8
_LOGITS_AT_ONCE = 2**24  # They take 64 MiB in float32.


@dataclass(frozen=True, eq=False)
class Capture(Generic[T]):
    """What `capture` found.

    Attributes:
        layers: For each attention layer in the order that it ran, its Layer or what `each` made of that.
        losses: `[tokens - 1]`: the negative log probability of each token after the first. It is None if the
            model has no language-model head.
    """

    layers: list[T]
    losses: Tensor | None = field(repr=False)

    @property
    def perplexity(self) -> float | None:
        """The exponential of the mean loss, or None if there are no losses."""
        if self.losses is None or not len(self.losses):
            return None
        return float(self.losses.double().mean().exp())


def checked_ids(model: Any, input_ids: Any) -> Tensor:
    """Gives the ids as `[1, tokens]`, on the device where the model takes them."""
    if not isinstance(model, transformers.PreTrainedModel):
        raise wrong_type("model", model, "a transformers PreTrainedModel")
    if getattr(input_ids, "ndim", 1) == 2:
        if len(input_ids) != 1:
            raise ValueError(f"input_ids holds {len(input_ids)} texts, but a capture takes one")
        input_ids = input_ids[0]
    ids = list_of("input_ids", input_ids, integer)
    if not ids:
        raise ValueError("input_ids is empty")
    try:
        vocabulary = model.get_input_embeddings().num_embeddings
    except (AttributeError, NotImplementedError):
        raise TypeError(f"{type(model).__name__} has no embedding of tokens") from None
    if wrong := [token for token in ids if not 0 <= token < vocabulary]:
        raise ValueError(f"the model's tokens are 0 to {vocabulary - 1:,}, but the text has {wrong[0]:,}")
    # accelerate moves the ids itself when the first weights are offloaded.
    return torch.tensor([ids], device="cpu" if model.device.type == "meta" else model.device)


def patched_rotary_modules(model: nn.Module) -> list[nn.Module]:
    """Lists those that rotate text."""
    return [
        x for x in model.modules() if (state := vars(x).get("_ropekit")) is not None and not state.is_tower
    ]


def capture(model: Any, ids: Tensor, each: Callable[[Layer], T], threads: int | None) -> Capture[T]:
    """Captures a model that is borrowed and patched."""
    names = {module: name for name, module in model.named_modules()}
    ropes = _probe(model, ids, names)
    positions, results = torch.arange(ids.shape[1], device=ids.device), list[T]()

    def describe(call: Call) -> Tensor:
        with _naming(names[call.module]):
            if call.module not in ropes or call.k.shape[2] != len(positions):
                raise Refusal("it works in another way on a long text than on a short one")
            rope, window = ropes[call.module], describing.find_window(call, len(positions))
            q, k = describing.unrotated(call, rope, positions, threads)
            index = getattr(call.module, "layer_idx", None)
            index = len(results) if index is None else index
            layer = Layer(index, names[call.module], q, k, rope, call.scale, window)
            describing.check_weights(layer, call, threads)
        results.append(each(layer))
        return call.attend(window)

    inputs = {"input_ids": ids, "position_ids": positions[None]}
    if not _has_head(model):
        attending.run(model, describe, **inputs)
        return Capture(results, None)

    # Only the model knows what follows its decoder, such as a scale or a cap on the logits. So the whole
    # model is called for each run of tokens, while the decoder runs once and then repeats its answer.
    _run_only_once(model.get_decoder() if model.base_model is model else model.base_model)
    losses = [torch.empty(0, dtype=torch.float32, device="cpu")]
    vocabulary = model.get_input_embeddings().num_embeddings
    for kept in positions[:-1].split(max(_LOGITS_AT_ONCE // vocabulary, 1)):
        logits = attending.run(model, describe, **inputs, logits_to_keep=kept, return_dict=True).logits[0]
        following = ids[0, kept + 1].to(logits.device)
        losses.append(cross_entropy(logits.float(), following, reduction="none").cpu())
    return Capture(results, torch.cat(losses))


def _has_head(model: Any) -> bool:
    return "logits_to_keep" in inspect.signature(model.forward).parameters


def _run_only_once(module: nn.Module) -> None:
    forward, outputs = module.forward, list[Any]()

    def repeat(*args: Any, **kwargs: Any) -> Any:
        if not outputs:
            outputs.append(forward(*args, **kwargs))
        return outputs[0]

    vars(module)["forward"] = repeat


def _probe(model: nn.Module, ids: Tensor, names: dict[nn.Module, str]) -> dict[nn.Module, Rope]:
    """Runs a few tokens at two sets of positions, and finds each layer's Rope from the difference.

    Both sets end where the text does, since some schemes depend on the length. Both start at 0, where a
    recurrent layer starts afresh.
    """
    last = max(ids.shape[1], _PROBE_TOKENS) - 1
    steps = torch.arange(_PROBE_TOKENS, device=ids.device)
    spread = steps * last // (_PROBE_TOKENS - 1)
    tokens, places = ids[:, spread % ids.shape[1]], (spread, last * steps.sign())
    first, second = (_calls(model, tokens, positions) for positions in places)
    dtypes = [weight.dtype for weight in model.parameters() if weight.is_floating_point()]
    if torch.is_autocast_enabled(ids.device.type):
        dtypes.append(torch.get_autocast_dtype(ids.device.type))
    eps = max(torch.finfo(dtype).eps for dtype in dtypes if dtype.itemsize > 1)
    rotary_modules, ropes = patched_rotary_modules(model), {}
    for calls in zip(first, second, strict=True):
        module = calls[0].module
        with _naming(names[module]):
            ropes[module] = describing.find_rope(list(zip(calls, places, strict=True)), rotary_modules, eps)
            describing.find_window(calls[0], ids.shape[1])
    return ropes


def _calls(model: nn.Module, tokens: Tensor, positions: Tensor) -> list[Call]:
    """Each token attends only to itself here, so every layer gets the same input whatever the positions."""
    calls = []

    def record(call: Call) -> Tensor:
        calls.append(call)
        return call.for_each_query_head(call.v)

    problem = f"ropekit cannot capture {type(model).__name__}"
    try:
        attending.run(model, record, input_ids=tokens, position_ids=positions[None])
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"{problem}: it does not run on token ids with its mask and attention left to "
            f"transformers' AttentionInterface ({type(error).__name__}: {error})"
        ) from error
    if not calls:
        raise ValueError(f"{problem}: no layer calls transformers' AttentionInterface")
    return calls


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Refusal as reason:
        raise ValueError(f"ropekit cannot capture {name}: {reason}") from None
