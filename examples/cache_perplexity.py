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
# This rotates Q and K, and stores K and V in the given cache.
Store = Callable[[ropekit.PagedCache, Tensor, Tensor | None], None]


def through_rows(dtype: torch.dtype, token_scales: bool, store: Store, k: Tensor, v: Tensor) -> Tensor:
    rows = torch.empty(2, BLOCKS, BLOCK_SIZE, *k.shape[1:], dtype=dtype)
    scales = torch.ones(rows.shape[:-1])
    if token_scales:
        cache = ropekit.PagedCache(rows[0], rows[1], k_token_scales=scales[0], v_token_scales=scales[1])
    else:
        one = None if dtype == torch.float32 else torch.ones(1)
        cache = ropekit.PagedCache(rows[0], rows[1], k_scale=one, v_scale=one)
    store(cache, k, v)
    return rows.float() * scales[..., None]


def through_nvfp4(store: Store, k: Tensor, v: Tensor) -> Tensor:
    """For K and then for V, a page has two codes in each byte, and then a scale for each 16 channels."""
    groups = k.numel() // BLOCKS // 16
    pages, one = torch.empty(BLOCKS, 2 * 9 * groups, dtype=torch.uint8), torch.ones(1)
    store(
        ropekit.PagedCache.from_pages(pages, "nvfp4_linear_nhd", BLOCK_SIZE, k.shape[1], None, one, one), k, v
    )
    codes, scales = pages.view(BLOCKS, 2, -1).transpose(0, 1).tensor_split([8 * groups], -1)
    values = torch.cat([E2M1, -E2M1])[torch.stack([codes % 16, codes // 16], -1).long()]
    return values.reshape(2, BLOCKS, groups, 16) * scales.view(E4M3).float()[..., None]


def through_ds_v41(store: Store, k: Tensor, v: Tensor) -> Tensor:
    """This format holds only keys. So V gets pages of its own, through a Rope that turns nothing."""
    _, heads, head_dim = k.shape
    page_bytes = ropekit.PagedCache.page_bytes("ds_v41", 1, heads, head_dim)
    pages = torch.empty(2, WINDOW, page_bytes, dtype=torch.uint8)
    k_cache, v_cache = (ropekit.PagedCache.from_pages(x, "ds_v41", 1, heads, head_dim) for x in pages)
    store(k_cache, k, None)
    still = ropekit.Rope(head_dim, pairing="split_half", inv_freq=[0] * (head_dim // 2))
    still.apply_and_cache_(None, v, None, cache=v_cache, slots=torch.arange(WINDOW), write_k=False)
    codes, exponents = pages.view(2, WINDOW, heads, -1).tensor_split([head_dim], -1)
    return codes.view(E4M3).float() * torch.exp2(exponents - 127.0).repeat_interleave(32, -1)


class Format(NamedTuple):
    round_trip: Callable[[Store, Tensor, Tensor], Tensor]  # It gives K and then V, as the cache holds them.
    q_dtype: torch.dtype = torch.float32


FORMATS = {
    "unquantised": Format(partial(through_rows, torch.float32, False)),
    "int8, token scales": Format(partial(through_rows, torch.int8, True)),
    "e4m3, token scales": Format(partial(through_rows, E4M3, True)),
    "e4m3, a scale of 1": Format(partial(through_rows, E4M3, False)),
    "e4m3, a scale of 1, and Q too": Format(partial(through_rows, E4M3, False), q_dtype=E4M3),
    "e5m2, a scale of 1": Format(partial(through_rows, torch.float8_e5m2, False)),
    "ds_v41": Format(through_ds_v41),
    "nvfp4, a scale of 1": Format(through_nvfp4),
}


def attention(
    rope: ropekit.Rope, form: Format, layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """Takes one window's unrotated Q, K and V, each `[1, heads, WINDOW, head_dim]`."""
    q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    q_out = torch.empty_like(q, dtype=form.q_dtype)

    def store(cache: ropekit.PagedCache, k: Tensor, v: Tensor | None) -> None:
        rope.apply_and_cache_(q, k, v, cache=cache, slots=torch.arange(WINDOW), q_out=q_out)

    keys, values = form.round_trip(store, k, v).reshape(2, *k.shape)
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
