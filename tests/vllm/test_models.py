"""Whole models from vLLM's own loader, run without its engine, so that the makers' wheel needs no GPU."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
import triton
import vllm
from families import FAMILIES
from stand_in import compile_as_on_cuda
from triton.runtime import interpreter
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    cleanup_dist_env_and_memory,
    init_distributed_environment,
    initialize_model_parallel,
)
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod
from vllm.model_executor.model_loader import get_model
from vllm.v1.attention.backends import flash_attn, flashinfer, triton_attn
from vllm.v1.attention.ops import triton_reshape_and_cache_flash
from vllm.v1.kv_cache_interface import get_kv_quant_mode

from ropekit._vllm import back_ends, install

FUSED = "ropekit fused 2 of 2 attention layers, in exact mode."
FP8 = {"fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
TOKENS = 80


@pytest.fixture
def load(saved, cuda_layout, monkeypatch, tmp_path):
    """Gives a context with a family's stock model, and with the function that then lets the plug-in act."""
    monkeypatch.setitem(back_ends._LAYOUTS, "StandInImpl", back_ends._rows)
    monkeypatch.setattr(MLAAttention, "forward_impl", attend_to_latents)
    # vLLM's experts need its kernels, so they are left out.
    monkeypatch.setattr(UnquantizedFusedMoEMethod, "process_weights_after_loading", lambda *arguments: None)
    serve_model, loaded = install.serve_model, []
    monkeypatch.setattr(install, "serve_model", lambda *arguments: loaded.extend(arguments))

    @contextmanager
    def load(family, **options):
        defaults = {
            "dtype": "float32",
            "enforce_eager": True,
            "skip_tokenizer_init": True,
            "max_model_len": 256,
        }
        defaults |= {"language_model_only": True, "compilation_config": {"custom_ops": ["none"]}}
        config = EngineArgs(saved(family), **defaults | options).create_engine_config()
        with set_current_vllm_config(config):
            init_distributed_environment(1, 0, f"file://{tmp_path}/ranks", 0, "gloo")
            initialize_model_parallel()
            try:
                model = get_model(vllm_config=config)
                for module in model.modules():
                    if getattr(module, "experts", None) is not None:
                        module.forward = lambda hidden, **unused: torch.zeros_like(hidden)
                layers = {x.layer_name: x for x in model.modules() if hasattr(x, "kv_cache")}
                yield SimpleNamespace(model=model, config=config, layers=layers), lambda: serve_model(*loaded)
            finally:
                cleanup_dist_env_and_memory()

    return load


def attend_to_latents(layer, q, latent, k, kv_cache, metadata, output, **unused):
    """vLLM's own needs kernels. This depends on Q, on the cache, and on the K that a prefill is handed."""
    rows = kv_cache.flatten(0, 1)[: len(q)]
    scores = q[..., -64:] @ (rows[:, -64:] + k[:, 0]).T + q[..., :128] @ rows[:, :128].T
    return output.copy_(((scores / 30).softmax(-1) @ rows[:, 384:512]).flatten(1))


@torch.inference_mode()
def prefill(loaded, slots=None):
    """Runs one sequence, whose axes of position differ. It gives the last hidden states and every cache."""
    positions = torch.arange(TOKENS)
    if loaded.config.model_config.uses_mrope:
        positions = torch.stack([positions, positions // 4, positions % 4])
    for layer in loaded.layers.values():
        if isinstance(layer, MLAAttention):
            layer.kv_cache = torch.zeros(5, 16, layer.head_size)
        elif (owner := layer.kv_sharing_target_layer_name) is not None:
            layer.kv_cache = loaded.layers[owner].kv_cache
        else:
            layer.kv_cache = torch.zeros(5, layer.num_kv_heads, 16, 2 * layer.head_size)
    metadata = SimpleNamespace(
        query_start_loc=torch.tensor([0, TOKENS]),
        seq_lens=torch.tensor([TOKENS]),
        block_table=torch.arange(5)[None],
        num_decode_tokens=0,
    )
    slots = slots or dict.fromkeys(loaded.layers, torch.arange(TOKENS))
    with set_forward_context(dict.fromkeys(loaded.layers, metadata), loaded.config, slot_mapping=slots):
        hidden = loaded.model(input_ids=torch.arange(TOKENS) + 3, positions=positions)
    return hidden, *(layer.kv_cache for layer in loaded.layers.values())


def assert_fused_and_near(loaded, want):
    prefill(loaded)  # A first call may compile.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        got = prefill(loaded)
    torch.testing.assert_close(got, want, atol=1e-3, rtol=0)
    names = [event.name for event in profile.events()]
    assert names.count("ropekit::rotate_and_cache_") == 2
    assert not [name for name in names if "kv_cache_update" in name]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_the_stock_results(family, load):
    with load(family) as (loaded, fuse):
        want = prefill(loaded)
        assert fuse() == FUSED.replace("2", str(len(loaded.layers)))
        assert_fused_and_near(loaded, want)


def test_slots_may_be_padded_and_a_layer_that_shares_a_cache_needs_none(load):
    with load("gemma4_shared_kv") as (loaded, fuse):
        owners = [name for name, x in loaded.layers.items() if x.kv_sharing_target_layer_name is None]
        slots = dict.fromkeys(owners, torch.tensor([*range(TOKENS), -1, -1]))
        want = prefill(loaded, slots)
        assert fuse() == FUSED.replace("2", "4")
        torch.testing.assert_close(prefill(loaded, slots), want, atol=1e-3, rtol=0)


def test_batch_invariance_keeps_vllms_kernels(load, monkeypatch):
    with load("qwen3") as (_, fuse), monkeypatch.context() as patch:
        patch.setenv("VLLM_BATCH_INVARIANT", "1")
        assert "It left 2 of Qwen3Attention, since batch invariance" in fuse()


def test_transformers_code_compiles_with_the_step_in_it(load, monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    compile_as_on_cuda(monkeypatch)
    with load("llama", model_impl="transformers", enforce_eager=False) as (loaded, fuse):
        loaded.model.model.do_not_compile = True
        want = prefill(loaded)
        assert fuse() == FUSED
        loaded.model.model.do_not_compile = False
        assert_fused_and_near(loaded, want)
        assert loaded.model.model.compiled


def store_rows(key, value, key_cache, value_cache, slots, kv_cache_dtype, k_scale, v_scale):
    for rows, cache, scale in ((key, key_cache, k_scale), (value, value_cache, v_scale)):
        if kv_cache_dtype in FP8:
            limit = torch.finfo(FP8[kv_cache_dtype]).max
            rows = (rows / scale).clamp(-limit, limit).to(FP8[kv_cache_dtype]).view(torch.uint8)
        for row, slot in zip(rows, slots.tolist(), strict=True):
            cache.view(rows.dtype)[divmod(slot, cache.shape[1])] = row


def interpret_tritons_token_scales(monkeypatch):
    """Triton's interpreter does not round to FP8 as a GPU does, so torch does that."""
    kernels = triton_reshape_and_cache_flash
    monkeypatch.setattr(kernels, "tl", triton.language)
    monkeypatch.setattr(kernels, "triton", triton)
    source = getattr(kernels._reshape_cache_per_token_head, "fn", kernels._reshape_cache_per_token_head)
    monkeypatch.setattr(kernels, "_reshape_cache_per_token_head", interpreter.InterpretedFunction(source))
    monkeypatch.setattr(
        triton.JITFunction,
        "__call__",
        lambda self, *args, **kwargs: interpreter.InterpretedFunction(self.fn)(*args, **kwargs),
    )
    monkeypatch.setattr(
        interpreter, "_convert_float", lambda x, *_: torch.tensor(x).to(FP8["fp8"]).view(torch.uint8).numpy()
    )


def back_end(kind, layer, kv_cache_dtype):
    """A constructor would ask for the GPU's capability, so this sets what the cache write reads."""
    impl = kind.__new__(kind)
    vars(impl).update(head_size=layer.head_size, num_kv_heads=layer.num_kv_heads, attn_type="decoder")
    vars(impl).update(kv_cache_dtype=kv_cache_dtype, cache_dtype=kv_cache_dtype, fp8_dtype=FP8["fp8"])
    vars(impl).update(nvfp4_fa2=False, is_kvcache_nvfp4=False, kv_sharing_target_layer_name=None)
    vars(impl).update(_is_per_token_head_quant="per_token" in kv_cache_dtype, _set_kv_ptr_range=False)
    vars(impl).update(_kv_quant_mode=get_kv_quant_mode(kv_cache_dtype), _k_scale_cache=None)
    return impl


def test_each_cuda_back_end_keeps_its_cache_where_the_step_writes_it(load, monkeypatch):
    """Each one's own code cuts the cache into views. Torch or Triton's interpreter then stores the rows."""
    monkeypatch.setattr(flash_attn, "reshape_and_cache_flash", store_rows, raising=False)
    monkeypatch.setattr(triton_attn, "triton_reshape_and_cache_flash", store_rows)
    monkeypatch.setattr(torch.ops._C_cache_ops, "reshape_and_cache_flash", store_rows, raising=False)
    interpret_tritons_token_scales(monkeypatch)
    with load("qwen3") as (loaded, fuse):

        def line_for(kind, kv_cache_dtype):
            for layer in loaded.layers.values():
                layer.impl, layer.kv_cache_dtype = back_end(kind, layer, kv_cache_dtype), kv_cache_dtype
                layer._k_scale.fill_(0.5)
                layer._v_scale.fill_(2)
            line = fuse()
            for module in loaded.model.modules():
                if (fused := vars(module).pop("ropekit_fused", None)) is not None:
                    module.forward = fused.stock
            return line

        for kind, kv_cache_dtypes in {
            flash_attn.FlashAttentionImpl: ("auto", "fp8"),
            flashinfer.FlashInferImpl: ("auto", "fp8", "fp8_e5m2"),
            triton_attn.TritonAttentionImpl: ("auto", "fp8", "int8_per_token_head", "fp8_per_token_head"),
        }.items():
            assert [line_for(kind, name) for name in kv_cache_dtypes] == [FUSED] * len(kv_cache_dtypes)
        assert "does not write a cache of nvfp4" in line_for(flashinfer.FlashInferImpl, "nvfp4")

        def store_v_first(key, value, key_cache, value_cache, *rest):
            store_rows(key, value, value_cache, key_cache, *rest)

        monkeypatch.setattr(flash_attn, "reshape_and_cache_flash", store_v_first)
        assert "lays out its cache otherwise" in line_for(flash_attn.FlashAttentionImpl, "auto")


def test_tritons_back_end_meets_a_cache_before_the_step_stores_scales_in_it():
    layer = SimpleNamespace(head_size=32, num_kv_heads=2, kv_cache_dtype="int8_per_token_head")
    layer._k_scale = layer._v_scale = torch.ones(())
    layer.impl = back_end(triton_attn.TritonAttentionImpl, layer, layer.kv_cache_dtype)
    kv_cache = torch.zeros(3, 2, 16, 2 * 36, dtype=torch.int8)
    back_ends.cache_of(layer, kv_cache).k_token_scales.fill_(0.5)
    assert (layer.impl._k_scale_cache == 0.5).all()


def test_the_mode_keys_vllms_cache_of_compiled_models():
    vllm.plugins.load_general_plugins()
    assert vllm.envs.compile_factors()["ROPEKIT_VLLM"] == "exact"


def test_another_version_of_vllm_is_left_as_it_is(monkeypatch, log):
    monkeypatch.setattr(vllm, "__version_tuple__", (0, 99, 0))
    monkeypatch.setattr(install, "_then_serve", None)
    install.install.__wrapped__("exact")
    assert log == [f"ropekit leaves vLLM {vllm.__version__} as it is, since it supports 0.32 to 0.36."]


def test_a_vllm_that_lacks_a_name_is_left_as_it_is(monkeypatch):
    monkeypatch.setitem(sys.modules, "ropekit._vllm.attention", None)
    assert install.serve_model(None, None, None, "exact").startswith("ropekit leaves this vLLM as it is: ")
