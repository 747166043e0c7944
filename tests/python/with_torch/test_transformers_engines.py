"""An engine's exact tables for a model that runs on transformers' code."""

import pytest
import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding
from transformers.models.qwen3_vl import modeling_qwen3_vl as qwen3_vl

from ropekit._engines.model import serve


def served(module):
    return serve(module, "exact", (), None, torch.empty(0))


def llama(**parameters):
    config = transformers.LlamaConfig(head_dim=64, rope_parameters={"rope_theta": 5e5} | parameters)
    return LlamaRotaryEmbedding(config)


def test_a_far_position_gets_exact_angles():
    module, position = llama(rope_type="default"), 131071
    assert "keeps its own" not in served(module)
    angles = position * 5e5 ** (-torch.arange(32, dtype=torch.float64) / 32).repeat(2)
    cos, sin = module(torch.empty(1, 1, 1), torch.tensor([[position]]))
    torch.testing.assert_close((cos[0, 0], sin[0, 0]), (angles.cos().float(), angles.sin().float()))


@pytest.mark.parametrize("shape", [(1, 5), (3, 1, 5)])
def test_each_axis_keeps_its_channels(shape):
    module = qwen3_vl.Qwen3VLTextRotaryEmbedding(transformers.Qwen3VLTextConfig())
    x, ids = torch.empty(1, 5, 1), torch.randint(50, shape)
    want = module(x, ids.expand(3, 1, 5))
    assert "keeps its own" not in served(module)
    torch.testing.assert_close(module(x, ids), want, atol=2e-5, rtol=0)


def test_frequencies_that_change_with_the_length_are_left_alone():
    module = llama(rope_type="dynamic", factor=2.0)
    assert "its frequencies depend on the length" in served(module)
    assert "forward" not in vars(module)


def test_a_vision_tower_is_left_alone():
    sizes = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 1, "out_hidden_size": 32}
    tower = qwen3_vl.Qwen3VLVisionModel(transformers.Qwen3VLVisionConfig(**sizes))
    served(tower)
    assert not any("forward" in vars(module) for module in tower.modules())
