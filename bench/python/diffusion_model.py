"""One denoising step of a whole small diffusers model, with and without the patch.

The weights are random, and torch has its usual threads. The two take turns, and the median time on the wall
counts.
"""

import copy
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from diffusers import FluxTransformer2DModel, WanTransformer3DModel

from bench.markdown import figure, table
from ropekit.diffusers import patch

HEADS, TEXT_TOKENS, TEXT_WIDTH, TURNS = 6, 128, 256, 9
Built = tuple[Any, dict[str, torch.Tensor]]


def flux(dtype: torch.dtype) -> Built:
    model = FluxTransformer2DModel(
        num_layers=2, num_single_layers=4, num_attention_heads=HEADS, joint_attention_dim=TEXT_WIDTH
    )
    return model.to(dtype), {
        "hidden_states": torch.randn(1, 32 * 32, 64, dtype=dtype),
        "encoder_hidden_states": torch.randn(1, TEXT_TOKENS, TEXT_WIDTH, dtype=dtype),
        "pooled_projections": torch.randn(1, 768, dtype=dtype),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.cartesian_prod(*map(torch.arange, (1, 32, 32))).float(),
        "txt_ids": torch.zeros(TEXT_TOKENS, 3),
    }


def wan(dtype: torch.dtype) -> Built:
    model = WanTransformer3DModel(num_layers=6, num_attention_heads=HEADS, text_dim=TEXT_WIDTH, ffn_dim=3072)
    return model.to(dtype), {
        "hidden_states": torch.randn(1, 16, 4, 32, 32, dtype=dtype),
        "encoder_hidden_states": torch.randn(1, TEXT_TOKENS, TEXT_WIDTH, dtype=dtype),
        "timestep": torch.tensor([500]),
    }


def row(name: str, build: Callable[[torch.dtype], Built], dtype: torch.dtype) -> list[str]:
    model, inputs = build(dtype)
    steps = [partial(each, **inputs) for each in (model.eval(), patch(copy.deepcopy(model)))]
    want, got = (step().sample.float() for step in steps)
    if not (got - want).norm() < 0.02 * want.norm():
        raise SystemExit(f"the patched {name} does not give the stock result")
    turns = [[timeit.timeit(step, number=1) for step in steps] for _ in range(TURNS)]
    stock, patched = map(statistics.median, zip(*turns, strict=True))
    dtype_name = str(dtype).removeprefix("torch.")
    return [name, dtype_name, figure(1e3 * stock), figure(1e3 * patched), f"{patched / stock:.2f}"]


@torch.no_grad()
def main() -> None:
    models, dtypes = {"FLUX": flux, "Wan": wan}, (torch.float32, torch.bfloat16)
    rows = (row(name, build, dtype) for name, build in models.items() for dtype in dtypes)
    print(table(["Model", "dtype", "Stock, ms", "Patched, ms", "Ratio"], rows))


if __name__ == "__main__":
    main()
