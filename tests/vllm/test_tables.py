import logging
import os
import pickle
import subprocess
import sys

import pytest
import torch
import vllm
from vllm.compilation.counter import compilation_counter
from vllm.compilation.decorators import support_torch_compile
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.rotary_embedding import get_rope
from vllm.model_executor.layers.rotary_embedding.ernie45_vl_rope import Ernie4_5_VLRotaryEmbedding

from ropekit._vllm.layers import ServedLayer, logger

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


def build(name, dtype=torch.float32, is_neox=True):
    return get_rope(64, 4096, is_neox, LAYERS[name], dtype)


def inputs(name, dtype=torch.float32, tokens=5):
    """Q and K are views of one projection, shaped as the layer's models pass them."""
    positions = torch.randint(4096, (3, tokens + 2))[:, :tokens]
    query, key, _ = torch.randn(tokens, 6 * 64).to(dtype).split([256, 64, 64], -1)
    if "deepseek" in name:
        query, key = query.view(tokens, 4, 64), key.view(tokens, 1, 64)
    return positions if "mrope" in name else positions[0], query, key


def assert_as_stock(got, want, exact):
    """vLLM's angle at position 4096 is off by up to 1e-3, and it rounds each product to the dtype."""
    tolerance = 16 * torch.finfo(want[0].dtype).eps + (1e-2 if exact else 0)
    torch.testing.assert_close(tuple(got), tuple(want), rtol=0, atol=tolerance)


def our_ops(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = function()
    return result, [event.name for event in profile.events() if event.name.startswith("ropekit::")]


@pytest.fixture
def log():
    handler, lines = logging.Handler(), []
    handler.emit = lambda record: lines.append(record.getMessage())
    logger.addHandler(handler)
    yield lines
    logger.removeHandler(handler)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_what_vllm_gives(name, is_neox, dtype, exact, log):
    layer, arguments = build(name, dtype, is_neox), inputs(name, dtype)
    assert log == []
    before = [x.clone() for x in arguments]
    got, ops = our_ops(lambda: layer(*arguments))
    assert ops == ["ropekit::rotate"]
    assert all(map(torch.equal, arguments, before))
    assert_as_stock(got, layer.forward_native(*arguments), exact)


@pytest.mark.parametrize("custom_ops", [["all"], ["none", "+rotary_embedding"]], ids=str)
@pytest.mark.parametrize("name", ["plain", "deepseek", "deepseek v4", "mrope"])
def test_where_vllm_would_run_its_kernel_a_layer_works_in_place(name, exact):
    layer, (positions, query, key) = build(name), inputs(name)
    want = layer.forward_native(positions, query.clone(), key.clone())
    got, ops = our_ops(lambda: layer(positions, query, key))
    assert ops == ["ropekit::rotate_"]
    assert got[0] is query
    assert_as_stock((query, key), want, exact)


@pytest.mark.parametrize("length", [1024, 4096])
def test_longrope_follows_the_side_that_vllm_chose(length, longest_sequence, exact):
    longest_sequence(length)
    factors = {"short_factor": [1.0 + i / 64 for i in range(24)], "long_factor": [1.0 + i for i in range(24)]}
    parameters = (
        YARN | factors | {"rope_type": "longrope", "partial_rotary_factor": 0.75, "short_mscale": 1.1}
    )
    layer, (positions, query, key) = get_rope(64, 4096, True, parameters), inputs("plain")
    arguments = positions % 1000, query, key, torch.arange(5)
    got, ops = our_ops(lambda: layer(*arguments))
    assert ops == ["ropekit::rotate"]
    assert_as_stock(got, super(ServedLayer, layer).forward(*arguments), exact)


def test_each_form_of_call_means_what_it_does_to_vllm(exact):
    positions, query, key = inputs("deepseek")
    wide, offsets = torch.randn(5, 2, 80), torch.arange(5) * 7
    for name, arguments, keywords in [
        ("plain", (positions, query), {}),
        ("plain", (positions, query, key), {}),
        ("plain", (positions, query[:3], key[:3]), {}),
        ("plain", (positions[:4].view(2, 2), query[:4].view(2, 2, -1), key[:4].view(2, 2, -1)), {}),
        ("mrope", (positions, query, key, offsets), {}),
        ("deepseek", (positions, query, key), {"offsets": offsets}),
        ("deepseek v4", (positions, wide), {"inverse": True}),
        ("deepseek v4", (positions, wide, key, offsets), {}),
    ]:
        layer = build(name)
        assert layer.rope is not None
        assert_as_stock(layer(*arguments, **keywords), layer.forward_native(*arguments, **keywords), exact)
    assert build("plain")(positions[:0], query[:0], key[:0])[0].shape == (0, 4, 64)


def test_only_exact_mode_has_exact_angles(exact):
    layer, position = get_rope(128, 131072, True, {"rope_theta": 5e5}), 131071
    angles = position * 5e5 ** (-torch.arange(64, dtype=torch.float64) / 64)
    query = torch.cat([torch.ones(1, 64), torch.zeros(1, 64)], 1)
    got = layer(torch.tensor([position]), query)[0][0]
    error = (got - torch.cat([angles.cos(), angles.sin()])).abs().max()
    assert error < 1e-6 if exact else torch.equal(got, layer.cos_sin_cache[position]) and error > 1e-3


def test_a_table_that_a_model_replaces_is_still_followed(exact, log):
    layer, arguments = build("plain"), inputs("plain")
    layer.cos_sin_cache = build("linear").cos_sin_cache
    assert_as_stock(layer(*arguments), layer.forward_native(*arguments), exact=False)
    assert (layer.rope is None, len(log)) == (exact, exact)


def test_other_layers_are_left_alone_with_one_line_each(log):
    layers = [
        *(get_rope(64, length, False, {"rope_type": "mllama4"}) for length in (16, 64)),
        Ernie4_5_VLRotaryEmbedding(64, 64, 128, 1e4, False, torch.float32, [11, 11, 10]),
    ]
    assert not any(isinstance(layer, ServedLayer) for layer in layers)
    assert [line.split()[2] for line in log] == ["Llama4VisionRotaryEmbedding", "Ernie4_5_VLRotaryEmbedding"]


def test_a_layer_pickles():
    layer, arguments = build("yarn"), inputs("yarn")
    assert all(map(torch.equal, pickle.loads(pickle.dumps(layer))(*arguments), layer(*arguments)))


def test_the_mode_keys_vllms_cache_of_compiled_models():
    assert vllm.envs.compile_factors()["ROPEKIT_VLLM"] == os.environ["ROPEKIT_VLLM"]


def test_without_the_variable_vllm_is_untouched(exact):
    if not exact:
        pytest.skip("this does not depend on the mode")
    script = """
from vllm.plugins import load_general_plugins
load_general_plugins()
import sys
from vllm.model_executor.custom_op import op_registry_oot
assert "ropekit._vllm" in sys.modules and "ropekit._vllm.install" not in sys.modules and not op_registry_oot
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"ROPEKIT_VLLM": ""}, check=True)


@pytest.mark.parametrize(
    ("name", "custom_ops"), [("llama3", ["none"]), ("deepseek v4", ["all"]), ("mrope", ["all"])], ids=str
)
def test_a_model_runs_under_vllms_compiler(name, config, tmp_path, monkeypatch):
    """vLLM traces once, drops the guards, and has its own back end and settings for Inductor."""
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    if not hasattr(torch.ops._C, "rotary_embedding"):
        # This pass rewrites only vLLM's own kernels, and cannot even name them without a GPU driver.
        monkeypatch.setattr(FixFunctionalizationPass, "__call__", lambda self, graph: None)

    @support_torch_compile(dynamic_arg_dims={"x": 0, "positions": -1})
    class Model(torch.nn.Module):
        def __init__(self, *, vllm_config, prefix=""):
            super().__init__()
            self.rotary_emb = build(name)

        def forward(self, x, positions):
            q, k, v = (x * 2).split([256, 64, 64], -1)
            if "deepseek" in name:
                q, k = q.view(-1, 4, 64), k.view(-1, 1, 64)
            q, k = self.rotary_emb(positions, q, k)
            return torch.cat([q.flatten(1), k.flatten(1), v], -1)

    model = Model(vllm_config=config)
    with (
        torch.inference_mode(),
        set_forward_context(None, config),
        compilation_counter.expect(num_graphs_seen=1),
    ):
        for tokens in (9, 1, 4):
            x, positions = torch.randn(tokens, 384), inputs(name, tokens=9)[0][..., :tokens]
            assert torch.equal(model(x, positions), model.forward(x, positions))
        assert len(our_ops(lambda: model(x, positions))[1]) == 1


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_captured_layer_replays_with_new_positions():
    with torch.device("cuda"):
        layer, (positions, query, key) = build("mrope"), inputs("mrope")
    assert layer.rope is not None
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = layer(positions, query, key)
    positions.random_(4096)
    graph.replay()
    assert all(map(torch.equal, got, layer(positions, query, key)))
