"""For each family of docs/families.md, one call gives the Q, K and V that the model's own code gives.

The widths of the heads are the real ones. The rest of each model is tiny.
"""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import transformers
from packaging.version import Version

from bench.page_formats import Pages
from recorded_attention import TOKENS, attention_layers
from ropekit import LayerNorm, PagedCache, RmsNorm, Rope
from tiny_transformers import LLAMA3, YARN

BLOCKS, BLOCK_SIZE = 4, 4
EPS = 1e-6
# The models round their angles and each step to float32.
CLOSE = {"rtol": 0, "atol": 2e-5}


def rms(module, **options):
    return RmsNorm(getattr(module, "weight", None), EPS, **options)


def rope_of(layer, **options):
    return Rope.from_config(layer.config, layer.module.layer_idx, **options)


# Each function below gives the Rope and the arguments of one call.


def plain(layer, rope=None):
    rope = rope or rope_of(layer)
    return {"rope": rope} | {x: layer.heads(f"{x}_proj", rope.head_dim) for x in "qkv"}


def qk_norm(layer, **options):
    return {"q_norm": rms(layer.module.q_norm, **options), "k_norm": rms(layer.module.k_norm, **options)}


def normed(**options):
    return lambda layer: plain(layer) | qk_norm(layer, **options)


def gated(layer):
    """Each head of Q's projection is followed by the gate of that head's output."""
    call = plain(layer) | qk_norm(layer, one_plus_weight=True)
    return call | {"q": call["q"][:, ::2]}


def gemma4(layer):
    rope = rope_of(layer)
    q, k = (layer.heads(name, rope.head_dim) for name in ("q_proj", "k_proj"))
    v = k if layer.module.v_proj is None else layer.heads("v_proj", rope.head_dim)
    return {"rope": rope, "q": q, "k": k, "v": v, "v_norm": RmsNorm(None, EPS), "write_k": False} | qk_norm(
        layer
    )


def llama4(layer):
    config = layer.config
    if layer.module.use_rope:
        norm = RmsNorm(None, EPS, after_rotation=True)
        return plain(layer) | {"q_norm": norm, "k_norm": norm}
    still = Rope(config.head_dim, pairing="interleaved", inv_freq=[0] * (config.head_dim // 2))
    factor = 1 + config.attn_scale * torch.log1p((layer.positions + 1) // config.floor_scale)
    return plain(layer, still) | {"q_factor": factor}


def mistral_factor(layer):
    parameters = layer.config.rope_parameters
    steps = layer.positions // parameters["original_max_position_embeddings"]
    return {"q_factor": 1 + parameters["llama_4_scaling_beta"] * torch.log1p(steps)}


def latent(layer, rope=None):
    rope = rope or rope_of(layer)
    q = layer.heads("q_b_proj" if "q_b_proj" in layer.outputs else "q_proj", rope.head_dim)
    v, k = layer.outputs["kv_a_proj_with_mqa"][:, None].split(
        [layer.config.kv_lora_rank, rope.rotary_dim], -1
    )
    return {"rope": rope, "q": q, "k": k, "v": v, "v_norm": rms(layer.module.kv_a_layernorm)}


def learned_rope(layer, head_dim, rotary_offset):
    rotary = layer.model.rotary_emb
    inv_freq = (rotary.inv_freq * rotary.alpha.exp()).tolist()
    return Rope(
        head_dim, pairing="interleaved", rotary_dim=64, rotary_offset=rotary_offset, inv_freq=inv_freq
    )


def learned_factor(layer, scaling):
    return {"q_factor": scaling.scale * torch.log1p(layer.positions)[:, None] + scaling.bias}


def mistral_large4(layer):
    return latent(layer, learned_rope(layer, 128, 64)) | learned_factor(layer, layer.module.softmax_scaling)


def deepseek_v4(layer):
    q, k = (layer.heads(name, 512) for name in ("q_b_proj", "kv_proj"))
    norms = {"q_norm": RmsNorm(None, EPS), "k_norm": rms(layer.module.kv_norm)}
    return {"rope": rope_of(layer), "q": q, "k": k, "v": None} | norms


def indexer(layer, q, k, rope=None, **arguments):
    rope = rope or rope_of(layer, tower="indexer")
    call = {
        "rope": rope,
        "q": q.reshape(TOKENS, -1, rope.head_dim),
        "k": k.reshape(-1, 1, rope.head_dim),
        "v": None,
    }
    return call | arguments


def deepseek_indexer(layer, rope=None):
    norm = layer.module.indexer.k_norm
    q, k = layer.outputs["indexer.wq_b"], layer.outputs["indexer.wk"]
    return indexer(layer, q, k, rope, k_norm=LayerNorm(norm.weight, norm.bias, norm.eps))


def mistral_large4_indexer(layer):
    call = deepseek_indexer(layer, learned_rope(layer, 128, 0))
    return call | learned_factor(layer, layer.module.indexer.softmax_scaling)


def deepseek_v4_indexer(layer):
    q, k = layer.outputs["compressor.indexer.q_b_proj"], layer.inputs["compressor.indexer.kv_norm"]
    return indexer(layer, q, k, k_norm=rms(layer.module.compressor.indexer.kv_norm))


def minimax_indexer(layer):
    module = layer.module.indexer
    q_norm, k_norm = (rms(norm, one_plus_weight=True) for norm in (module.q_norm, module.k_norm))
    q, k = layer.outputs["indexer.q_proj"], layer.outputs["indexer.k_proj"]
    return indexer(layer, q, k, q_norm=q_norm, k_norm=k_norm)


def qwen4_indexer(layer):
    module = layer.module.indexer
    q_norm, k_norm = (rms(norm, one_plus_weight=True) for norm in (module.q_layernorm, module.k_layernorm))
    q, k = layer.inputs["indexer.q_layernorm"], layer.inputs["indexer.k_layernorm"]
    return indexer(layer, q, k, q_norm=q_norm, k_norm=k_norm)


class Family(NamedTuple):
    model: str
    settings: dict
    call: Callable
    indexer_call: Callable | None = None
    axes: int = 1
    reorders: bool = False  # The model puts the even channels of its interleaved pairs before the odd ones.
    formats: tuple = ()
    since: str = "5.17"


def scaled(**parameters):
    return {"rope_parameters": YARN | parameters, "max_position_embeddings": 64}


def three_axes(sections, **parameters):
    parameters |= {
        "rope_type": "default",
        "rope_theta": 1e4,
        "mrope_section": sections,
        "mrope_interleaved": True,
    }
    return {"rope_parameters": parameters}


WIDE = {"head_dim": 128}
HALF = WIDE | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}}
MOE = {"num_local_experts": 2, "num_experts_per_tok": 1}
TWO_TYPES = {"layer_types": ["sliding_attention", "full_attention"]}
LATENT = {"num_key_value_heads": 2, "q_lora_rank": 16, "first_k_dense_replace": 2}
SPARSE = LATENT | {"index_n_heads": 3, "index_topk": 4, "mlp_layer_types": ["dense"] * 2}
GEMMA4 = TWO_TYPES | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}
LLAMA4 = MOE | {"no_rope_layers": [1, 0], "floor_scale": 4, "intermediate_size_mlp": 32}
MISTRAL = scaled(original_max_position_embeddings=4, factor=16.0, llama_4_scaling_beta=0.1)
DEEPSEEK = scaled(mscale=1.0, mscale_all_dim=0.7)
DEEPSEEK_V4 = {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 6},
    "mlp_layer_types": ["moe"] * 3,
    "n_routed_experts": 2,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 16,
    "q_lora_rank": 16,
    "o_groups": 1,
    "o_lora_rank": 16,
    "index_n_heads": 3,
}
MINIMAX_M3 = (
    HALF
    | MOE
    | {
        "sparse_attention_config": {"sparse_attention_freq": [0, 1], "sparse_index_dim": 96},
        "index_n_heads": 1,
    }
)
MINIMAX_M3 |= {"mlp_layer_types": ["dense"] * 2, "dense_intermediate_size": 32, "index_block_size": 4}
QWEN35 = three_axes([11, 11, 10], partial_rotary_factor=0.25) | {"layer_types": ["full_attention"] * 2}
QWEN4 = QWEN35 | {"layer_types": ["indexed_attention"] * 2, "indexer_n_heads": 3, "indexer_head_dim": 128}
QWEN4_MOE = QWEN4 | {"indexer_kv_heads": 1, "indexer_budget": 8, "indexer_compress_ratio": 4}
QWEN4_MOE |= {"num_experts": 2, "num_experts_per_tok": 1}
DOTS3 = SPARSE | {"layer_types": ["indexed_attention"] * 2}
FAMILIES = {
    "Llama 3": Family("LlamaModel", WIDE | scaled() | {"rope_parameters": LLAMA3}, plain, formats=("nvfp4",)),
    "Qwen3": Family("Qwen3Model", scaled(), normed(), formats=("nvfp4",)),
    "Qwen3-VL": Family("Qwen3VLTextModel", three_axes([24, 20, 20]), normed(), axes=3),
    "Qwen3.5": Family("Qwen3_5TextModel", QWEN35, gated, axes=3),
    "Gemma 3": Family("Gemma3TextModel", TWO_TYPES, normed(one_plus_weight=True)),
    "gpt-oss": Family("GptOssModel", MOE, plain),
    "GLM-4.5": Family("Glm4MoeModel", HALF | {"use_qk_norm": True, "first_k_dense_replace": 2}, normed()),
    "MiniMax M2": Family(
        "MiniMaxM2Model", HALF | MOE | {"num_key_value_heads": 2}, normed(across_heads=True)
    ),
    "Gemma 4": Family("Gemma4TextModel", GEMMA4, gemma4, formats=("nvfp4",)),
    "Llama 4": Family("Llama4TextModel", LLAMA4, llama4),
    "Ministral 3": Family("Ministral3Model", MISTRAL, lambda layer: plain(layer) | mistral_factor(layer)),
    "Mistral 4": Family(
        "Mistral4Model", LATENT | MISTRAL, lambda layer: latent(layer) | mistral_factor(layer), reorders=True
    ),
    "Mistral Large 4": Family(
        "MistralLarge4TextModel", SPARSE, mistral_large4, mistral_large4_indexer, reorders=True, since="5.27"
    ),
    "DeepSeek V3": Family("DeepseekV3Model", LATENT | DEEPSEEK, latent, reorders=True),
    "DeepSeek V3.2": Family(
        "DeepseekV32Model", SPARSE | DEEPSEEK, latent, deepseek_indexer, reorders=True, formats=("ds_mla",)
    ),
    "GLM-5": Family("GlmMoeDsaModel", SPARSE, latent, deepseek_indexer, reorders=True, formats=("ds_mla",)),
    "DeepSeek V4": Family(
        "DeepseekV4Model", DEEPSEEK_V4, deepseek_v4, deepseek_v4_indexer, formats=("ds_v4", "ds_v41")
    ),
    "MiniMax M3": Family("MiniMaxM3VLTextModel", MINIMAX_M3, normed(one_plus_weight=True), minimax_indexer),
    "Qwen4": Family("Qwen4TextModel", QWEN4, gated, qwen4_indexer, axes=3, since="5.27"),
    # Of these, only the indexer's Rope is checked.
    "A.X K2": Family("AXK2Model", SPARSE, None, deepseek_indexer, reorders=True),
    "dots3": Family("Dots3NoteTextModel", DOTS3, None, deepseek_indexer, reorders=True, since="5.27"),
    "HY V4": Family("HYV4Model", SPARSE, None, deepseek_indexer, reorders=True, since="5.27"),
    "HY V4 VL": Family(
        "HYV4VLTextModel", SPARSE, None, deepseek_indexer, axes=3, reorders=True, since="5.27"
    ),
    "Qwen4 Exp": Family("Qwen4ExpTextModel", QWEN4_MOE, None, qwen4_indexer, axes=3, since="5.27"),
    "Qwen4 MoE": Family("Qwen4MoeTextModel", QWEN4_MOE, None, qwen4_indexer, axes=3, since="5.27"),
}


def layers_of(family, device):
    if Version(transformers.__version__) < Version(family.since):
        pytest.skip(f"it needs transformers {family.since}, which scripts/test-release installs")
    return attention_layers(family.model, family.settings | {"rms_norm_eps": EPS}, family.axes, device)


def one_call(layer, rope, q, k, v, page_format=None, **arguments):
    """Gives Q, and the K and V that the cache holds. K has fewer rows than Q if the model pools keys."""
    group = TOKENS // len(k)
    used = torch.randperm(BLOCKS * BLOCK_SIZE, device=q.device)[: len(k)]
    slots = torch.full((TOKENS,), -1, device=q.device)
    slots[::group] = used
    k = k if group == 1 else k.repeat_interleave(group, 0)
    if page_format is None:
        rows = [None if x is None else x.new_zeros(BLOCKS, BLOCK_SIZE, *x.shape[1:]) for x in (k, v)]
        rope.apply_and_cache_(q, k, v, layer.positions, cache=PagedCache(*rows), slots=slots, **arguments)
        return q, *(None if x is None else x.flatten(0, 1)[used] for x in rows)
    pages = Pages(page_format, BLOCKS, BLOCK_SIZE, *k.shape[1:], device=q.device)
    q, k, v = (None if x is None else x.bfloat16() for x in (q, k, v))
    rope.apply_and_cache_(q, k, v, layer.positions, cache=pages.cache(), slots=slots, **arguments)
    return q, *pages.read(used)


def in_the_models_order(x, rope, family):
    if not family.reorders or rope.pairing != "interleaved":
        return x
    start = 0 if x.shape[-1] == rope.rotary_dim else rope.rotary_offset
    before, pairs, after = x.tensor_split([start, start + rope.rotary_dim], -1)
    return torch.cat([before, pairs[..., 0::2], pairs[..., 1::2], after], -1)


def expanded(layer, k, latent_v):
    """MLA's cache holds the latent, from which the model's own weights give each head's K and V."""
    heads = layer.module.kv_b_proj(latent_v).view(TOKENS, layer.config.num_attention_heads, -1)
    k_start, v = heads.tensor_split([layer.config.qk_nope_head_dim], -1)
    return torch.cat([k_start, k.expand(-1, heads.shape[1], -1)], -1), v


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.call])
@torch.no_grad()
def test_one_call_gives_what_reaches_the_attention_function(name, device):
    family = FAMILIES[name]
    layers = layers_of(family, device)
    assert len(layers) >= 2
    for layer in layers:
        call = family.call(layer)
        q, k, v = one_call(layer, **call)
        q, k = (in_the_models_order(x, call["rope"], family) for x in (q, k))
        if hasattr(layer.module, "kv_b_proj"):
            k, v = expanded(layer, k, v)
        # In DeepSeek V4 one vector is K and V, and pooled ones follow those of the tokens.
        expected = tuple(x[:TOKENS] for x in layer.attended)
        torch.testing.assert_close((q, k, k if v is None else v), expected, **CLOSE)


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.indexer_call])
@torch.no_grad()
def test_a_second_call_gives_what_the_indexer_multiplies(name, device):
    family = FAMILIES[name]
    layers = [layer for layer in layers_of(family, device) if layer.indexed]
    assert layers
    for layer in layers:
        call = family.indexer_call(layer)
        q, k, _ = one_call(layer, **call)
        found = tuple(in_the_models_order(x, call["rope"], family) for x in (q, k))
        torch.testing.assert_close(found, layer.indexed, **CLOSE)


@torch.no_grad()
def test_deepseek_v4s_pooled_keys_take_the_same_call(device):
    for layer in layers_of(FAMILIES["DeepSeek V4"], device)[1:]:
        pooled = {
            "k": layer.inputs["compressor.kv_norm"][:, None],
            "k_norm": rms(layer.module.compressor.kv_norm),
        }
        _, k, _ = one_call(layer, **deepseek_v4(layer) | pooled)
        torch.testing.assert_close(k, layer.attended[1][TOKENS:], **CLOSE)


@pytest.mark.parametrize(
    ("name", "page_format"),
    [(name, x) for name, family in FAMILIES.items() for x in family.formats]
    + [(name, "indexer_fp8") for name in ("DeepSeek V3.2", "GLM-5", "DeepSeek V4")],
)
@torch.no_grad()
def test_the_same_call_fills_the_familys_own_format(name, page_format, device):
    family = FAMILIES[name]
    layer = layers_of(family, device)[1]
    call = (family.indexer_call if page_format == "indexer_fp8" else family.call)(layer)
    _, *found = one_call(layer, page_format=page_format, **call)
    _, *exact = one_call(layer, **call)
    # Codes lie at most 1/3 of a group's largest value apart in e2m1, and 1/8 in e4m3. A scale's own rounding
    # and bfloat16's add to half of that.
    share = 1 / 6 + 1 / 32 if page_format == "nvfp4" else 1 / 16 + 1 / 128
    for ours, theirs in zip(found, exact, strict=True):
        assert (ours is None) == (theirs is None)
        assert ours is None or ((ours - theirs).abs() <= share * theirs.abs().amax(-1, keepdim=True)).all()
