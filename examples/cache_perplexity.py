"""The perplexity of a real text with each KV cache format. The default model is a download of about 270 MB.

Every layer's Q, K and V go through `apply_and_cache_`, and attention reads K and V back from the cache. All
else is float32, so the differences are the formats' alone. No scale is calibrated.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

import ropekit

WINDOW, BLOCK_SIZE = 1024, 16
BLOCKS = WINDOW // BLOCK_SIZE
E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


class Format(NamedTuple):
    dtype: torch.dtype
    token_scales: bool = False
    q_dtype: torch.dtype = torch.float32
    is_nvfp4: bool = False


FORMATS = {
    "unquantised": Format(torch.float32),
    "int8, token scales": Format(torch.int8, token_scales=True),
    "e4m3, token scales": Format(E4M3, token_scales=True),
    "e4m3, a scale of 1": Format(E4M3),
    "e4m3, a scale of 1, and Q too": Format(E4M3, q_dtype=E4M3),
    "e5m2, a scale of 1": Format(torch.float8_e5m2),
    "nvfp4, a scale of 1": Format(torch.uint8, is_nvfp4=True),
}
Cache = tuple[ropekit.PagedCache, Callable[[], Tensor]]  # The function reads back K and V, stacked.


def rows_cache(form: Format, heads: int, head_dim: int) -> Cache:
    rows = torch.empty(2, BLOCKS, BLOCK_SIZE, heads, head_dim, dtype=form.dtype)
    scales = torch.ones(rows.shape[:-1])
    if form.token_scales:
        cache = ropekit.PagedCache(rows[0], rows[1], k_token_scales=scales[0], v_token_scales=scales[1])
    else:
        one = None if form.dtype == torch.float32 else torch.ones(1)
        cache = ropekit.PagedCache(rows[0], rows[1], k_scale=one, v_scale=one)
    return cache, lambda: rows.float() * scales[..., None]


def nvfp4_cache(heads: int, head_dim: int) -> Cache:
    """For K and then for V, a page has two codes in each byte, and then a scale for each 16 channels."""
    groups = BLOCK_SIZE * heads * head_dim // 16
    pages, one = torch.empty(BLOCKS, 2 * 9 * groups, dtype=torch.uint8), torch.ones(1)

    def read() -> Tensor:
        codes, scales = pages.view(BLOCKS, 2, -1).transpose(0, 1).split([8 * groups, groups], -1)
        values = torch.cat([E2M1, -E2M1])[torch.stack([codes % 16, codes // 16], -1).long()]
        values = values.reshape(2, BLOCKS, groups, 16) * scales.view(E4M3).float()[..., None]
        return values.reshape(2, BLOCKS, BLOCK_SIZE, heads, head_dim)

    return ropekit.PagedCache.from_pages(
        pages, "nvfp4_linear_nhd", BLOCK_SIZE, heads, head_dim, one, one
    ), read


def attention(
    rope: ropekit.Rope, form: Format, layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """Takes one window's unrotated Q, K and V, each `[1, heads, WINDOW, head_dim]`."""
    q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    cache, read = nvfp4_cache(*k.shape[1:]) if form.is_nvfp4 else rows_cache(form, *k.shape[1:])
    q_out = torch.empty_like(q, dtype=form.q_dtype)
    rope.apply_and_cache_(q, k, v, cache=cache, slots=torch.arange(WINDOW), q_out=q_out)

    keys, values = read().flatten(1, 2)
    q, k, v = (x.transpose(0, 1)[None] for x in (q_out.float(), keys, values))
    result = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=options["scaling"], enable_gqa=True
    )
    return result.transpose(1, 2), None


def without_rotation(module: Any, inputs: Any, table: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return torch.ones_like(table[0]), torch.zeros_like(table[1])


@torch.no_grad()
def perplexity(model: Any, windows: Tensor) -> float:
    losses = [model(ids[None], labels=ids[None], use_cache=False).loss.item() for ids in windows]
    return math.exp(sum(losses) / len(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M", help="one of Llama's kind")
    parser.add_argument("--text", type=Path, help="a UTF-8 file; by default Python's language reference")
    parser.add_argument("--windows", type=int, default=4, help=f"how many runs of {WINDOW} tokens to score")
    arguments = parser.parse_args()
    try:
        text = arguments.text.read_text("utf-8-sig") if arguments.text else "\n".join(topics.values())
        tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"the model or the text could not be loaded: {error}") from error
    ids = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    if not 0 < arguments.windows <= len(ids) // WINDOW:
        parser.error(
            f"--windows is {arguments.windows}, and the text has {len(ids) // WINDOW} of {WINDOW} tokens"
        )
    windows = ids.unfold(0, WINDOW, len(ids) // arguments.windows)[: arguments.windows]  # Evenly spaced.

    stock = perplexity(model, windows)
    print(f"{'the stock model':32}{stock:8.3f}", flush=True)
    rope = ropekit.Rope.from_config(model.config)
    model.model.rotary_emb.register_forward_hook(without_rotation)
    for name, form in FORMATS.items():
        AttentionInterface.register("ropekit", partial(attention, rope, form))
        model.set_attn_implementation("ropekit")
        found = perplexity(model, windows)
        print(f"{name:32}{found:8.3f}{found / stock - 1:+9.2%}", flush=True)


if __name__ == "__main__":
    main()
