"""Builds a tiny random model of any transformers model type, by shrinking the type's default config.

A head keeps its default width, so the rotation is the one that the type has by default.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import nn

TOKENS = 12
VOCABULARY = 320
MOST_PARAMETERS = 80_000_000

# The most that a setting may be, by a pattern for its name.
LIMITS = {
    r"(.*_)?(intermediate|ffn|ffn_hidden|mlp)_(size|dim)(_mlp)?|n_inner|dff|d_ff": 32,
    r".*lora_rank|out_hidden_size": 32,
    r"(moe_)?(num|n)_(local_|routed_)?experts|moe_num_experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r".*vocab_size.*": VOCABULARY,
    r"depth|(en|de)coder_layers|(en|de)coder_num_hidden_layers": 2,
    r"num_kv_shared_layers": 0,
    r"num_global_layers|encoder_hash_byte_group_vocab|output_proj_dim": 2,
    r"mamba_chunk_size|mamba_d_state": 16,
}
WIDTHS = ("hidden_size", "n_embd", "d_model")
HEADS = (
    "num_attention_heads",
    "n_head",
    "n_heads",
    "num_heads",
    "encoder_attention_heads",
    "attention_heads",
)
DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")

# What some types need besides, because their defaults do not run or do not rotate.
SETTINGS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1], "mamba_n_heads": 8, "mamba_d_head": 64},
    "chameleon": {"vocabulary_map": {"<image>": 300}},
    "dbrx": {"attn_config": {"kv_n_heads": 1, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * 2},
    "emu3": {"vocabulary_map": {"<|extra_200|>": 300, "<image>": 301}},
    "esm": {"position_embedding_type": "rotary", "vocab_size": VOCABULARY, "pad_token_id": 1},
    "gemma3n_text": {"activation_sparsity_pattern": [0.0] * 5},  # In a tiny model, it magnifies rounding.
    "glm4v_moe_text": {"head_dim": 128},
    "glm4v_text": {"partial_rotary_factor": 0.5},
    "glm_image_text": {"partial_rotary_factor": 0.5},
    "granitemoehybrid": {
        "position_embedding_type": "rope",
        "layer_types": ["attention"] * 2,
        "mamba_n_heads": 8,
    },
    "hunyuan_vl_text": {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [16, 16, 16, 16]}},
    "lfm2_moe": {"layer_types": ["full_attention"] * 2},
    "qwen2_vl_vision": {"embed_dim": 160},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 32},
    "qwen3_omni_moe_text": {"head_dim": 128},
    "step3p5": {"sliding_window": 8},
    "t5gemma2_decoder": {"dropout_rate": 0.0},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "zamba2": {"use_mem_rope": True, "n_mamba_heads": 8, "mamba_headdim": 40},
}


# Settings that a default config may leave empty, although its model needs them.
NEEDED = {
    r"(moe_)?(num|n)_(local_|routed_|shared_)?experts": 4,
    r"num_experts_per_tok|top_k_experts|num_key_value_heads": 2,
    r"moe_intermediate_size": 32,
}
# Settings that a config works out from the others, and that would otherwise keep their large values.
DERIVED = (
    "out_features",
    "out_indices",
    "stage_names",
    "attention_head_dim",
    "attention_hidden_size",
    "kv_channels",
)


def model_class(model_type: str) -> Any:
    """Gives the type's base model. A part of a larger model has no entry under AutoModel."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    if config_class in transformers.MODEL_MAPPING:
        found = transformers.MODEL_MAPPING[config_class]
        return found[0] if isinstance(found, tuple) else found
    module = importlib.import_module(config_class.__module__.replace(".configuration_", ".modeling_"))
    candidates = [
        kind
        for name, kind in vars(module).items()
        if getattr(kind, "config_class", None) is config_class and "PreTrained" not in name
    ]
    return min(candidates, key=lambda kind: not kind.__name__.endswith("Model"))


def shrink(settings: dict[Any, Any]) -> dict[Any, Any]:
    small: dict[Any, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            small[name] = shrink(value)
        elif name not in ("_name_or_path", "output_attentions", *DERIVED):
            small[name] = _small_value(str(name), value)
    _narrow(small)
    _shorten(small)
    return small | SETTINGS.get(small.get("model_type", ""), {})


def _small_value(name: str, value: Any) -> Any:
    if value is None:
        return next((needed for pattern, needed in NEEDED.items() if re.fullmatch(pattern, name)), None)
    if isinstance(value, list) and name == "intermediate_size":
        return [_small_value(name, entry) for entry in value]
    if type(value) is not int:
        return value
    if re.search("token_(id|index)$", name) and value >= VOCABULARY:
        return VOCABULARY // 2 + value % (VOCABULARY // 2)
    return min([value, *(limit for pattern, limit in LIMITS.items() if re.fullmatch(pattern, name))])


def _first_int(settings: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if type(settings.get(name)) is int), None)


def _narrow(settings: dict[str, Any]) -> None:
    """Leaves two heads, and narrows each setting that was the model's width to match."""
    width, heads = _first_int(settings, WIDTHS), _first_int(settings, HEADS)
    if width is None or heads is None:
        return
    old_heads, old_width = settings[heads], settings[width]
    new_width = 2 * (old_width // old_heads)
    if settings.get("head_dim", 0) is None:
        settings["head_dim"] = new_width // 2
    for name, value in settings.items():
        if (
            value == old_width
            and re.search("hidden|embed|embd|d_model|width|upsample_groups", name)
            and "position" not in name
        ):
            settings[name] = new_width
        elif re.fullmatch("num_(global_)?key_value_heads|num_kv_heads", name) and type(value) is int:
            settings[name] = 2 if value == old_heads else 1
    settings[heads] = 2


def _shorten(settings: dict[str, Any]) -> None:
    """Keeps the first layers, as far as the first of each layer type."""
    if (depth := _first_int(settings, DEPTHS)) is None:
        return
    old = settings[depth]
    types = (
        settings.get("layer_types") or settings.get("layers_block_type") or settings.get("block_types") or []
    )
    settings[depth] = new = min(old, max([2, *(types.index(name) + 1 for name in types)]))
    for name, value in settings.items():
        if (
            isinstance(value, list)
            and len(value) == old
            and re.search("layer|ratios|limits|intermediate_size|pattern", name)
        ):
            settings[name] = value[:new]
        elif name == "per_layer_config" and value:
            settings[name] = {index: entry for index, entry in value.items() if int(index) < new}


def tiny_model(model_type: str) -> nn.Module:
    config_class = transformers.CONFIG_MAPPING[model_type]
    config = config_class.from_dict(shrink(config_class().to_dict()))
    config._experts_implementation = "eager"  # The grouped product refuses some widths.
    kind = model_class(model_type)
    with torch.device("meta"):
        if (count := sum(weight.numel() for weight in kind(config).parameters())) > MOST_PARAMETERS:
            raise ValueError(f"it still has {count:,} parameters")
    torch.manual_seed(0)
    model: nn.Module = kind(config).float().eval()
    # Scores must be large enough for the rotation to show in the output, and no branch may start at zero.
    # Some parts leave their experts' stacked weights for a checkpoint to fill.
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if weight.ndim > 1 and (isinstance(module, nn.Linear) or re.search("(up|down)_proj", name)):
                nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
            elif "Norm" in type(module).__name__:  # A fused norm that lost its weight must show too.
                weight.data += 0.2 * torch.randn_like(weight)
    return model


def _pictures_for(config: Any, parameters: list[str], generator: torch.Generator) -> Iterator[dict[str, Any]]:
    """Gives a picture of 4 by 8 patches, in each form that some vision tower takes."""
    side = getattr(config, "patch_size", None)
    if type(side) is not int:
        return
    pixels = 3 * side * side
    rest: dict[str, Any] = {}
    for name in parameters[1:]:
        if re.fullmatch("(image_)?grid_thws?", name):
            rest[name] = torch.tensor([[1, 4, 8]])
        elif name == "merge_sizes":
            rest[name] = torch.tensor([2])
        elif name == "pixel_position_ids":
            rest[name] = torch.cartesian_prod(torch.arange(6), torch.arange(6))[None]
    shapes: list[tuple[int, ...]] = [
        (32, pixels),
        (32, 2 * pixels),
        (32, 3, side, side),
        (1, 32, 3, side, side),
    ]
    if "pixel_position_ids" in rest:
        shapes = [(1, 36, pixels)]
    elif not rest:
        size = getattr(config, "image_size", None)
        shapes = [(1, 3, 4 * side, 8 * side), *([(1, 3, size, size)] if type(size) is int else [])]
    for shape in shapes if rest or parameters[0] == "pixel_values" else ():
        yield {parameters[0]: torch.rand(shape, generator=generator), **rest}


def inputs_for(model: Any) -> Iterator[dict[str, Any]]:
    """Gives arguments that the model's `forward` may accept, the most usual first."""
    parameters = inspect.signature(model.forward).parameters
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(3, 30, (2, TOKENS), generator=generator)
    rest: dict[str, Any] = {"use_cache": False} if "use_cache" in parameters else {}
    if "decoder_input_ids" in parameters:
        rest["decoder_input_ids"] = ids
    if "input_ids" in parameters:
        yield {"input_ids": ids, **rest}
    yield from _pictures_for(model.config, list(parameters), generator)
    if "input_features" in parameters and (bins := getattr(model.config, "num_mel_bins", None)):
        for shape in ((2, bins, 64), (2, 64, bins)):
            yield {"input_features": torch.randn(shape, generator=generator), **rest}
    width = getattr(model.config, "hidden_size", None)
    if type(width) is int and "position_embeddings" not in parameters:
        states = torch.randn(2, TOKENS, width, generator=generator)
        if "encoder_hidden_states" in parameters:
            rest["encoder_hidden_states"] = states
            if "input_ids" in parameters:
                yield {"input_ids": ids, **rest}
        for name in ("inputs_embeds", "hidden_states"):
            if name in parameters:
                yield {name: states, **rest}
