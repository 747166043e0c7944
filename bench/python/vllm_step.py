"""Serves one model in vLLM's CPU build, in turn with its own code and with ropekit's step, and times both.

Run it with build/vllm/cpu/bin/python, which `scripts/test-vllm cpu` makes.
Times are the CPU time of one thread, and each is the best of several rounds.
"""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

os.environ.update(ROPEKIT_VLLM="table", VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1")
os.environ.update(VLLM_CPU_OMP_THREADS_BIND="nobind", OMP_NUM_THREADS="1", VLLM_HOST_IP="127.0.0.1")

import torch
from vllm import LLM, SamplingParams
from vllm.utils.torch_utils import _encode_layer_name

from ropekit._vllm import attention

SEQUENCES, PROMPT, NEW_TOKENS = 4, 32, 32


def seconds(run: Callable[[], object], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        run()
    return (time.process_time() - start) / repeats


def time_step(module: Any, positions: torch.Tensor, qkv: torch.Tensor) -> dict[str, float]:
    """Times what lies between the projection and attention, in the forward context of a real batch."""
    side, name = module.attn.ropekit_attention, _encode_layer_name(module.attn.layer_name)
    q, k, v = qkv.unflatten(1, (-1, side.widths[0])).split(side.heads, 1)

    def stock() -> None:
        normed = (module.q_norm(q), module.k_norm(k)) if hasattr(module, "q_norm") else (q, k)
        torch.ops.vllm.unified_kv_cache_update(module.rotary_emb(positions, *normed)[1], v, name)

    rivals = {"stock": stock, "ropekit": lambda: attention._step(q, k, v, [positions], None, False, name)}
    rounds = [{rival: seconds(run, 200) for rival, run in rivals.items()} for _ in range(7)]
    return {rival: min(each[rival] for each in rounds) for rival in rivals}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    options = parser.parse_args()
    sizes = {"max_model_len": 128, "max_num_batched_tokens": 128, "kv_cache_memory_bytes": 2**27}
    llm = LLM(options.model, dtype=options.dtype, enforce_eager=True, enable_prefix_caching=False, **sizes)
    (modules,) = llm.apply_model(lambda model: [x for x in model.modules() if hasattr(x, "ropekit_fused")])
    forwards = {"stock": [x.ropekit_fused.stock for x in modules], "ropekit": [x.forward for x in modules]}
    prompts = [{"prompt_token_ids": list(range(3 + i, 3 + i + PROMPT))} for i in range(SEQUENCES)]

    def generate(tokens: int = NEW_TOKENS) -> None:
        llm.generate(
            prompts, SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True), use_tqdm=False
        )

    runs = defaultdict(list)
    for _ in range(5):
        for rival, methods in forwards.items():
            for module, method in zip(modules, methods, strict=True):
                module.forward = method
            runs[rival].append(seconds(generate))

    steps = {}

    def measure(module: Any, args: object, given: dict[str, Any]) -> None:
        qkv, _ = module.qkv_proj(given["hidden_states"])
        steps[f"The step of {len(qkv)} tokens, in µs"] = time_step(module, given["positions"], qkv)

    modules[0].register_forward_pre_hook(measure, with_kwargs=True)
    generate(tokens=2)

    print("| | vLLM | With ropekit |\n|---|---|---|")
    for label, times in steps.items():
        print(f"| {label} | {times['stock'] * 1e6:.1f} | {times['ropekit'] * 1e6:.1f} |")
    stock, ours = (SEQUENCES * NEW_TOKENS / min(times) for times in runs.values())
    print(f"| New tokens a second | {stock:.0f} | {ours:.0f} |")


if __name__ == "__main__":
    main()
