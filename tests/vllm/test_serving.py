"""vLLM's engine gives the same tokens with the plug-in as without. These need a build for the CPU."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from families import FAMILIES, VOCABULARY
from stand_in import compile_as_on_cuda
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.v1.cudagraph_dispatcher import CudagraphDispatcher

from ropekit._vllm import back_ends, install

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEP = "ropekit::rotate_and_cache_"
# What the step replaces.
STOCK_OPS = ("rotary_embedding", "kv_cache_update", "reshape_and_cache")

# The long prompts share a prefix, outgrow the windows, and are filled in chunks beside the others' decodes.
_TEXT = torch.randint(3, VOCABULARY, (200,), generator=torch.Generator().manual_seed(0)).tolist()
PROMPTS = [
    {"prompt_token_ids": ids} for ids in (_TEXT[190:], _TEXT[:150], _TEXT[5:6], _TEXT[:140] + _TEXT[:9])
]


@contextmanager
def engine(model, **options):
    defaults = {"dtype": "float32", "enforce_eager": True, "skip_tokenizer_init": True, "max_model_len": 256}
    defaults |= {"kv_cache_memory_bytes": 2**24, "max_num_seqs": 3, "max_num_batched_tokens": 64}
    llm = LLM(model, **defaults | options)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()
        cleanup_dist_env_and_memory()


def generate(llm, prompts=PROMPTS, tokens=12):
    settings = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, logprobs=0, detokenize=False)
    return llm.generate(prompts, settings, use_tqdm=False)


def assert_same(got, want, tolerance=1e-3):
    for ours, stock in zip(got, want, strict=True):
        (ours,), (stock,) = ours.outputs, stock.outputs
        assert ours.token_ids == stock.token_ids
        assert ours.cumulative_logprob == pytest.approx(stock.cumulative_logprob, abs=tolerance)


def ops_in_three_steps(llm):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        generate(llm, PROMPTS[:1], tokens=3)
    return Counter(event.name for event in profile.events())


def assert_one_call_a_layer(llm, layers):
    ops = ops_in_three_steps(llm)
    assert ops[STEP] + ops["ropekit::rotate_into_"] == 3 * layers
    assert not [name for name in ops if any(word in name for word in STOCK_OPS)]
    return ops


def attention_layers(llm):
    return llm.apply_model(lambda model: [x for x in model.modules() if hasattr(x, "kv_cache")])[0]


@pytest.fixture
def fuse_later(monkeypatch):
    """Holds the plug-in back, so that one engine can run both ways. It gives the function that lets it go."""
    serve_model, loaded = install.serve_model, []
    monkeypatch.setattr(install, "serve_model", lambda *arguments: loaded.extend(arguments))

    def fuse(llm, mode="exact"):
        assert llm.reset_prefix_cache()
        for layer in attention_layers(llm):  # What the stock code stored would hide a store that is missing.
            layer.kv_cache.zero_()
        return serve_model(*loaded[:3], mode)

    return fuse


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_the_stock_tokens_with_one_call_a_layer(family, saved, fuse_later):
    layers = 4 if family == "gemma4_shared_kv" else 2
    with engine(saved(family), language_model_only=True) as llm:
        want = generate(llm)
        assert fuse_later(llm) == f"ropekit fused {layers} of {layers} attention layers, in exact mode."
        assert_same(generate(llm), want)
        assert assert_one_call_a_layer(llm, layers)[STEP] == 3 * 2


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3", "glm4_moe"])
def test_so_does_a_model_that_runs_on_transformers_code(family, saved, fuse_later):
    with engine(saved(family), model_impl="transformers") as llm:
        want = generate(llm)
        assert fuse_later(llm) == "ropekit fused 2 of 2 attention layers, in exact mode."
        assert_same(generate(llm), want)
        assert_one_call_a_layer(llm, 2)


def test_so_does_a_trained_model(fuse_later):
    prompts = ["The capital of France is", "def fibonacci(n):", "Rotary embeddings work by " * 20]
    with engine(TRAINED, skip_tokenizer_init=False, kv_cache_memory_bytes=2**26) as llm:
        want = generate(llm, prompts, tokens=24)
        assert fuse_later(llm) == "ropekit fused 30 of 30 attention layers, in exact mode."
        assert_same(generate(llm, prompts, tokens=24), want)
        assert_one_call_a_layer(llm, 30)


def test_padded_batches_reuse_a_cached_prefix(saved, fuse_later, monkeypatch):
    """A CPU has no graphs to pad for, so this tells the runner that it has one for every eighth size."""
    dispatch = CudagraphDispatcher.dispatch

    def pad(self, num_tokens, **options):
        return dispatch(self, -(-num_tokens // 8) * 8, **options)

    monkeypatch.setattr(CudagraphDispatcher, "dispatch", pad)
    with engine(saved("qwen3"), block_size=32) as llm:
        want = generate(llm)
        fuse_later(llm)
        tokens = Counter()
        llm.apply_model(
            lambda model: model.register_forward_hook(lambda *call: tokens.update([len(call[2])]))
        )
        got = generate(llm)
        assert_same(got, want)
        assert got[3].num_cached_tokens == 128
        assert min(tokens) == 8


@pytest.mark.parametrize(("layout", "kv_cache_dtype"), [("LBNHC", "auto"), ("LBHNC", "fp8")])
def test_the_layouts_of_cuda_and_an_fp8_q(
    layout, kv_cache_dtype, saved, fuse_later, cuda_layout, monkeypatch
):
    monkeypatch.setitem(back_ends._LAYOUTS, "StandInImpl", back_ends._rows)
    monkeypatch.setenv("VLLM_KV_CACHE_LAYOUT", layout)
    with engine(
        saved("qwen3"), kv_cache_dtype=kv_cache_dtype, compilation_config={"custom_ops": ["none"]}
    ) as llm:
        for layer in attention_layers(llm):
            assert (layer.kv_cache.stride(1) < layer.kv_cache.stride(2)) == (layout == "LBNHC")
            for scale, value in ((layer._q_scale, 0.03), (layer._k_scale, 0.02), (layer._v_scale, 0.05)):
                scale.fill_(value)
        want = generate(llm)
        assert fuse_later(llm, "table") == "ropekit fused 2 of 2 attention layers, in table mode."
        # A last bit of f32 can tip an FP8 code.
        assert_same(generate(llm), want, tolerance=0.1 if kv_cache_dtype == "fp8" else 1e-3)
        assert_one_call_a_layer(llm, 2)


@pytest.mark.parametrize("family", ["qwen3", "deepseek_v3"])
def test_bf16_is_as_near_to_f32_as_the_stock_engine_is(family, saved, fuse_later):
    """Rounding may change a greedy token, so this compares the probabilities of a given text."""

    def logprobs(llm):
        settings = SamplingParams(max_tokens=1, prompt_logprobs=0, detokenize=False)
        rows = llm.generate(PROMPTS[1], settings, use_tqdm=False)[0].prompt_logprobs[1:]
        return torch.tensor([entry.logprob for row in rows for entry in row.values()])

    with engine(saved(family), dtype="bfloat16") as llm:
        stock = logprobs(llm)
        assert fuse_later(llm) == "ropekit fused 2 of 2 attention layers, in exact mode."
        ours = logprobs(llm)
    with engine(saved(family)) as llm:
        truth = logprobs(llm)
    assert (ours - truth).norm() < 1.25 * (stock - truth).norm()


@pytest.mark.parametrize(
    ("family", "reason"),
    [("olmo", "no fused step gives its Q, K and V"), ("afmoe", "does more around attention")],
)
def test_a_layer_that_does_more_keeps_vllms_code(family, reason, saved, log):
    with engine(saved(family)) as llm:
        assert len(log) == 1
        assert log[0].startswith("ropekit fused 0 of 2 attention layers")
        assert reason in log[0]
        ops = ops_in_three_steps(llm)
        assert (ops[STEP], ops["vllm::unified_kv_cache_update"]) == (0, 3 * 2)


def test_an_unknown_back_end_keeps_vllms_code(saved, cuda_layout, log):
    with engine(saved("llama")) as llm:
        assert log == [
            "ropekit fused 0 of 2 attention layers, in exact mode. "
            "It left 2 of LlamaAttention, since ropekit does not know the back end StandInImpl."
        ]
        ops = ops_in_three_steps(llm)
        assert (ops[STEP], ops["_C::rotary_embedding"]) == (0, 3 * 2)


def stock_results(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(install, "serve_model", lambda *arguments: "")
        with engine(model) as llm:
            return generate(llm)


@pytest.mark.parametrize(
    ("compiler", "family"),
    [("cpu", "qwen3"), ("cuda", "qwen3"), ("cuda", "ministral3"), ("cuda", "deepseek_v3")],
)
def test_a_compiled_model_gives_the_stock_tokens(compiler, family, saved, monkeypatch, tmp_path, log):
    """On CUDA, vLLM cuts the graph at each attention. The second engine loads what the first compiled."""
    want = stock_results(saved(family), monkeypatch)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    if compiler == "cuda":
        compile_as_on_cuda(monkeypatch)
    for _ in range(2 if family == "qwen3" else 1):
        torch.compiler.reset()
        with engine(saved(family), enforce_eager=False) as llm:
            assert log[-1] == "ropekit fused 2 of 2 attention layers, in exact mode."
            assert_same(generate(llm), want)
            ops = assert_one_call_a_layer(llm, 2)
            assert ops["vllm::ropekit_step"] + ops["vllm::ropekit_latent_step"] == 3 * 2


def test_two_ranks_give_the_tokens_of_one(saved, monkeypatch):
    want = stock_results(saved("qwen3"), monkeypatch)
    with engine(saved("qwen3"), tensor_parallel_size=2) as llm:
        assert_same(generate(llm), want)
        heads = llm.collective_rpc(
            lambda worker: [
                x.ropekit_attention.heads for x in worker.get_model().modules() if hasattr(x, "kv_cache")
            ]
        )
        assert heads == [[(2, 1, 1)] * 2] * 2
