"""SGLang's model runner gives the same tokens with the plug-in as without, on its torch_native back end.

scripts/test-vllm runs these. SGLang keeps its settings in globals, so each model gets a forked process.
"""

import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

os.environ.update(ROPEKIT_SGLANG="exact", SGLANG_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
sys.path.insert(0, str(Path(__file__).parents[1] / "vllm"))

import families
from sglang.benchmark import model_batch
from sglang.srt.layers.rotary_embedding import base
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import PortArgs, ServerArgs

from ropekit._sglang import attention

# The wheel has no CPU kernels, so SGLang runs its PyTorch code. It would otherwise look for vLLM's.
base._is_cpu = True

PROMPTS = torch.randint(3, families.VOCABULARY, (3, 90), generator=torch.Generator().manual_seed(0)).tolist()
STEPS = 8


def generate(runner):
    runner.clear()
    pool = runner.torch_runner.token_to_kv_pool
    for buffer in (*getattr(pool, "k_buffer", ()), *getattr(pool, "v_buffer", ())):
        buffer.zero_()  # What an earlier run stored would hide a store that is missing.
    requests = model_batch.prepare_synthetic_inputs_for_latency_test(3, 0, [PROMPTS[0], PROMPTS[1][:9], [7]])
    tokens, logits, batch = runner.extend(requests)
    steps = [logits.clone()]
    for _ in range(STEPS - 1):
        tokens, logits = runner.decode(tokens, batch)
        steps.append(logits.clone())
    return torch.stack(steps).float()


def both_ways(model, options):
    """Holds the plug-in back until the stock code has run. It gives its line, the ops and both logits."""
    serve_model, loaded = attention.serve_model, []
    attention.serve_model = lambda *arguments: loaded.extend(arguments)
    model_batch.get_tokenizer = lambda *args, **kwargs: None
    load_plugins()
    defaults = {"device": "cpu", "attention_backend": "torch_native", "dtype": "float32", "host": "127.0.0.1"}
    defaults |= {"max_total_tokens": 512, "max_running_requests": 4, "context_length": 256}
    arguments = ServerArgs(model_path=model, **defaults | options)
    arguments.resolve_once()
    runner, *_ = model_batch._load_rank_model(arguments, PortArgs.init_new(arguments), 0, 0, False)
    want = generate(runner)
    line = serve_model(*loaded)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        got = generate(runner)
    return line, Counter(event.name for event in profile.events()), got.tolist(), want.tolist()


def serve(model, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        line, ops, got, want = child.submit(both_ways, model, options).result()
    return line, ops["ropekit::rotate_and_cache_"], torch.tensor(got), torch.tensor(want)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "qwen3_moe", "glm4_moe"])
def test_a_family_gives_the_stock_tokens_with_one_call_a_layer(family, tmp_path):
    line, calls, got, want = serve(families.save(family, tmp_path))
    assert line == "ropekit fused 2 of 2 attention layers, in exact mode."
    assert calls == 2 * STEPS
    assert torch.equal(got.argmax(-1), want.argmax(-1))
    torch.testing.assert_close(got, want, atol=1e-3, rtol=0)


def test_an_fp8_cache_gives_the_stock_tokens(tmp_path):
    line, calls, got, want = serve(families.save("qwen3", tmp_path), kv_cache_dtype="fp8_e4m3")
    assert (line, calls) == ("ropekit fused 2 of 2 attention layers, in exact mode.", 2 * STEPS)
    assert torch.equal(got.argmax(-1), want.argmax(-1))


def test_a_layer_that_cannot_be_fused_keeps_sglangs_code(tmp_path):
    line, calls, got, want = serve(families.save("olmo", tmp_path))
    assert line.endswith("It left 2 of OlmoAttention, since no fused step gives its Q, K and V.")
    assert calls == 0
    torch.testing.assert_close(got, want, atol=1e-3, rtol=0)
