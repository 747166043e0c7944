"""Runs a tiny random transformers model, and records what each attention layer's own code computes."""

import copy
import sys
from dataclasses import dataclass, field
from functools import partial
from unittest import mock

import torch
import transformers
from torch.overrides import TorchFunctionMode

from tiny_transformers import TINY

TOKENS = 12


@dataclass
class Layer:
    """One attention layer. Activations are `[tokens, ...]`, and submodules go by their names in it."""

    model: torch.nn.Module
    module: torch.nn.Module
    positions: torch.Tensor
    inputs: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    attended: tuple = ()  # This holds the Q, K and V that reached the attention function.
    indexed: tuple = ()  # This holds the Q and K that the indexer multiplied, if there is one.

    @property
    def config(self):
        return self.model.config

    def heads(self, name, width):
        return self.outputs[name].reshape(TOKENS, -1, width)


class _FirstProduct(TorchFunctionMode):
    """An indexer has no attention function. Its scores are its first `matmul`."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.matmul and not self.layer.indexed:
            q, keys = args[0][0], args[1][0]
            self.layer.indexed = q if len(q) == TOKENS else q.transpose(0, 1), keys.permute(2, 0, 1)
        return function(*args, **(kwargs or {}))


def _watch(layer):
    def keep(name, module, inputs, output):
        if inputs and torch.is_tensor(output):
            layer.inputs[name], layer.outputs[name] = inputs[0][0].clone(), output[0].clone()

    def index(forward, *args, **kwargs):
        with _FirstProduct(layer):
            return forward(*args, **kwargs)

    for name, module in layer.module.named_modules():
        module.register_forward_hook(partial(keep, name))
        if name.endswith("indexer"):
            module.forward = partial(index, module.forward)


@torch.no_grad()
def attention_layers(class_name, settings, axes, device):
    kind = getattr(transformers, class_name)
    config = kind.config_class(**copy.deepcopy(TINY | settings))
    config._attn_implementation = config._experts_implementation = "eager"
    model = kind(config).float().eval()
    # A norm's weights start at 0 or 1, which would hide a call that left them out.
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight.shape[-1] ** -0.5)
        else:
            weight.uniform_(0.5, 1.5)
    model.to(device)

    positions = (torch.randint(30, (axes, TOKENS)) if axes > 1 else torch.arange(TOKENS)).to(device)
    layers = {
        x: Layer(model, x, positions) for name, x in model.named_modules() if name.endswith("self_attn")
    }
    for layer in layers.values():
        _watch(layer)
    code = sys.modules[kind.__module__]
    attend = code.eager_attention_forward

    def keep(module, q, k, v, *args, **kwargs):
        layers[module].attended = tuple(x[0].transpose(0, 1) for x in (q, k, v))
        return attend(module, q, k, v, *args, **kwargs)

    with mock.patch.object(code, "eager_attention_forward", keep):
        ids = torch.randint(3, 60, (1, TOKENS), device=device)
        model(input_ids=ids, position_ids=positions.unsqueeze(-2), use_cache=False)
    return list(layers.values())
