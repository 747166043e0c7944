"""vLLM's engine gives the same tokens with the plug-in as without. These need a build that serves on the CPU."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from families import FAMILIES, OTHERS, VOCABULARY
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.v1.attention.backends import registry

from ropekit._vllm import back_ends, install

STEP = "ropekit::rotate_and_cache_"
# What the step replaces.
STOCK_OPS = ("rotary_embedding", "kv_cache_update", "reshape_and_cache")

# The long prompts share a prefix, outgrow the windows, and are filled in chunks beside the others' decodes.
_TEXT = torch.randint(3, VOCABULARY, (200,), generator=torch.Generator().manual_seed(0)).tolist()
PROMPTS = [{"prompt_token_ids": ids} for ids in (_TEXT[190:], _TEXT[:150], _TEXT[5:6], _TEXT[:140] + _TEXT[:9])]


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


@pytest.fixture
def fuse_later(monkeypatch):
    """Holds the plug-in back, so that one engine can run both ways. It gives the function that lets it go."""
    serve_model, loaded = install.serve_model, []
    monkeypatch.setattr(install, "serve_model", lambda *arguments: loaded.extend(arguments))

    def fuse(llm):
        assert llm.reset_prefix_cache()
        for module in loaded[0].modules():  # What the stock code stored would hide a store that is missing.
            getattr(module, "kv_cache", torch.empty(0)).zero_()
        with torch.inference_mode():
            return serve_model(*loaded)

    return fuse


def options_for(family):
    return {"language_model_only": True} if family == "qwen3_vl" else {}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_the_stock_tokens_with_one_call_a_layer(family, saved, fuse_later):
    layers = 4 if family == "gemma4_shared_kv" else 2
    with engine(saved(family), **options_for(family)) as llm:
        want = generate(llm)
        assert fuse_later(llm) == f"ropekit fused {layers} of {layers} attention layers, in exact mode."
        got = generate(llm)
        assert_same(got, want)
        assert got[3].num_cached_tokens == want[3].num_cached_tokens
        assert assert_one_call_a_layer(llm, layers)[STEP] == 3 * 2
