"""The share of a language model's layer that goes to rotating Q and K, with its own code and with ropekit.

The layer is transformers' Llama with random weights, in f32 on one thread. The rotation is timed where the
layer calls it. A model makes its cosines and sines once for all its layers, so they are not counted.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama as llama

import ropekit
from bench.markdown import figure, table

# Each has its hidden size, the size of its MLP, and its numbers of query and key heads.
SIZES = {"Llama 3 8B": (4096, 14336, 32, 8), "SmolLM2-135M": (576, 1536, 9, 3)}
TOKENS, TURNS = (1, 512), 5

Rotate = Callable[..., tuple[Tensor, Tensor]]


def measure(call_layer: Callable[[], object], rotate: Rotate) -> tuple[float, float]:
    """Gives the median seconds of the layer, and of the rotation inside it."""
    layers, rotations = [], []

    def timed(*arguments: Tensor) -> tuple[Tensor, Tensor]:
        start = time.process_time()
        rotated = rotate(*arguments)
        rotations.append(time.process_time() - start)
        return rotated

    with mock.patch.object(llama, "apply_rotary_pos_emb", timed):
        for _ in range(TURNS):
            start = time.process_time()
            call_layer()
            layers.append(time.process_time() - start)
    return statistics.median(layers), statistics.median(rotations)


def row(name: str, config: Any, layer: Any, tokens: int) -> list[str]:
    rope = ropekit.Rope.from_config(config)
    x = torch.randn(1, tokens, config.hidden_size)
    tables = llama.LlamaRotaryEmbedding(config)(x, torch.arange(tokens)[None])

    def call_layer() -> object:
        return layer(x, position_embeddings=tables)

    def with_ropekit(q: Tensor, k: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        rope.apply_(q.transpose(1, 2), k.transpose(1, 2), 0)
        return q, k

    stock, ours = (measure(call_layer, rotate) for rotate in (llama.apply_rotary_pos_emb, with_ropekit))
    return [
        name,
        str(tokens),
        figure(1e3 * stock[0]),
        *(f"{part / all_:.2%}" for all_, part in (stock, ours)),
    ]


@torch.inference_mode()
def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for name, (hidden, mlp, heads, k_heads) in SIZES.items():
        config = LlamaConfig(
            hidden_size=hidden,
            intermediate_size=mlp,
            num_attention_heads=heads,
            num_key_value_heads=k_heads,
            attn_implementation="sdpa",
        )
        layer = llama.LlamaDecoderLayer(config, 0)
        rows += [row(name, config, layer, tokens) for tokens in TOKENS]
    print(table(["A layer of", "Tokens", "ms", "Share of its own rotation", "Of ropekit's"], rows))


if __name__ == "__main__":
    main()
