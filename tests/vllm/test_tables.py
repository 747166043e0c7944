"""Exact mode refills the table of each of vLLM's rotary layers, and changes it only by vLLM's rounding."""

from types import SimpleNamespace

import pytest
import torch
from vllm.config import CompilationConfig, DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers import rotary_embedding
from vllm.model_executor.layers.rotary_embedding import get_rope

from ropekit._engines.model import serve
from ropekit._engines.tables import table_of

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
DEEPSEEK = YARN | {"rope_type": "deepseek_yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 0.7}
LAYERS = {
    "plain": {"rope_theta": 1e6},
    "partial": {"partial_rotary_factor": 0.375},
    "linear": {"rope_type": "linear", "factor": 2.5},
    "llama3": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4}
    | {"original_max_position_embeddings": 512},
    "llama4": {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1, "high_freq_factor": 1}
    | {"original_max_position_embeddings": 512},
    "yarn": YARN,
    "yarn untruncated": YARN | {"truncate": False, "beta_fast": 16, "attention_factor": 1.3},
    "ntk": {"rope_type": "ntk", "factor": 4.0},
    "ntk mixed": {"rope_type": "ntk", "factor": 4.0, "mixed_b": 0.625},
    "dynamic": {"rope_type": "dynamic", "factor": 2.0, "max_trained_positions": 1024},
    "dynamic alpha": {"rope_type": "dynamic", "alpha": 1000.0},
    "proportional": {"rope_type": "proportional", "partial_rotary_factor": 0.25},
    "proportional scaled": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "factor": 8.0},
    "longrope": YARN | {"rope_type": "longrope", "short_factor": [1.5] * 32, "long_factor": [3.0] * 32},
    "deepseek": DEEPSEEK,
    "deepseek v4": DEEPSEEK | {"is_deepseek_v4": True, "rope_dim": 16},
    "mrope": {"mrope_section": [8, 12, 12]},
    "mrope interleaved": {
        "mrope_section": [6, 5, 5],
        "mrope_interleaved": True,
        "partial_rotary_factor": 0.5,
    },
    "mrope yarn": YARN | {"mrope_section": [8, 12, 12]},
}
NOTHING_LEFT = "ropekit fused 0 of 0 attention layers, in exact mode."


@pytest.fixture(scope="module")
def config():
    return VllmConfig(
        device_config=DeviceConfig("cpu"), compilation_config=CompilationConfig(custom_ops=["none"])
    )


@pytest.fixture(autouse=True)
def new_layers(config):
    rotary_embedding._ROPE_DICT.clear()
    with set_current_vllm_config(config):
        yield


def served(layer, mode="exact"):
    return serve(layer, mode, (), None, torch.empty(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_a_table_stays_the_same_but_for_rounding(name, dtype, config, monkeypatch):
    monkeypatch.setattr(config, "model_config", SimpleNamespace(max_model_len=4096))
    layer = get_rope(64, 4096, True, LAYERS[name], dtype)
    before = table_of(layer).clone()
    assert served(layer) == NOTHING_LEFT
    assert not torch.equal(table_of(layer), before)
    torch.testing.assert_close(table_of(layer), before, rtol=0, atol=2 * torch.finfo(dtype).eps + 3e-3)


@pytest.mark.parametrize("mode", ["exact", "table"])
def test_only_exact_mode_has_exact_angles(mode):
    layer, position = get_rope(128, 131072, True, {"rope_theta": 5e5}), 131071
    served(layer, mode)
    angles = position * 5e5 ** (-torch.arange(64, dtype=torch.float64) / 64)
    error = (layer.cos_sin_cache[position] - torch.cat([angles.cos(), angles.sin()])).abs().max()
    assert error < 1e-6 if mode == "exact" else error > 1e-3


def test_a_table_that_a_model_has_edited_is_kept():
    layer = get_rope(64, 16384, True)
    layer.cos_sin_cache[16000, 31] += 0.01
    before = layer.cos_sin_cache.clone()
    assert "RotaryEmbedding keeps its own angles, since its table has" in served(layer)
    assert torch.equal(layer.cos_sin_cache, before)


def test_a_layer_of_another_class_is_named():
    layer = get_rope(64, 16, False, {"rope_type": "mllama4"})
    assert "Llama4VisionRotaryEmbedding keeps its own angles" in served(layer)
