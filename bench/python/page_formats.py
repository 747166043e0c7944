"""The step before attention into each page format, against the same steps in PyTorch, in bfloat16.

Each case is one GPU's share of its model at a tensor parallelism of 8, except that an indexer is never split.
PyTorch gets its table of angles ready-made. The calls take turns on one CPU thread, and the best turn counts.
"""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bench.markdown import figure, table
from bench.page_formats import E4M3, Pages, e4m3_groups
from ropekit import LayerNorm, RmsNorm, Rope

BLOCK_SIZE, EPS = 64, 1e-6
TOKENS_PER_TRIAL = 1024


class Case(NamedTuple):
    rope: Rope
    q_heads: int
    k_width: int
    v_width: int | None
    norms: dict[str, type[RmsNorm | LayerNorm]]
    quantises_q: bool = False


SHARED = Case(Rope(512, pairing="interleaved", rotary_offset=448), 8, 512, None, {"q": RmsNorm, "k": RmsNorm})
CASES = {
    "ds_mla": Case(Rope(192, pairing="interleaved", rotary_offset=128), 16, 64, 512, {"v": RmsNorm}),
    "ds_v4": SHARED,
    "ds_v41": SHARED,
    "indexer_fp8": Case(
        Rope(128, pairing="split_half", rotary_dim=64), 64, 128, None, {"k": LayerNorm}, True
    ),
    "nvfp4": Case(Rope(128, pairing="split_half"), 8, 128, 128, {"q": RmsNorm, "k": RmsNorm}),
}


class Step:
    """Holds one case's inputs, and the outputs of one contender."""

    def __init__(self, name: str, tokens: int) -> None:
        torch.manual_seed(0)
        self.case = case = CASES[name]
        rope, blocks = case.rope, -(-tokens // BLOCK_SIZE)
        shapes = {"q": (case.q_heads, rope.head_dim), "k": (1, case.k_width), "v": (1, case.v_width)}
        self.inputs = {
            x: torch.randn(tokens, h, d, dtype=torch.bfloat16) for x, (h, d) in shapes.items() if d
        }
        self.weights = {x: torch.rand(self.inputs[x].shape[-1]) + 0.5 for x in case.norms}
        self.positions, self.slots = torch.arange(tokens), torch.randperm(blocks * BLOCK_SIZE)[:tokens]
        self.q_out = torch.empty_like(self.inputs["q"], dtype=E4M3 if case.quantises_q else None)
        self.q_scales = torch.empty(tokens, case.q_heads)
        self.angles = torch.empty(tokens, rope.rotary_dim)
        rope.write_table_(self.angles)
        self.pages = Pages(name, blocks, BLOCK_SIZE, 1, case.k_width, "cpu")
        self.slice, self.interleaved = (rope.rotary_offset, rope.rotary_dim), rope.pairing == "interleaved"

    def with_ropekit(self) -> Callable[[], None]:
        arguments: dict[str, Any] = {"q_token_scales": self.q_scales} if self.case.quantises_q else {}
        for x, weight in self.weights.items():
            layer = self.case.norms[x] is LayerNorm
            arguments[f"{x}_norm"] = LayerNorm(weight, weight, EPS) if layer else RmsNorm(weight, EPS)
        arguments |= {"cache": self.pages.cache(), "slots": self.slots, "q_out": self.q_out, "write_k": False}
        q, k, v = self.inputs["q"], self.inputs["k"], self.inputs.get("v")
        return partial(self.case.rope.apply_and_cache_, q, k, v, self.positions, **arguments)

    def in_pytorch(self) -> tuple[Tensor, ...]:
        x = {name: self.normalised(name) for name in self.inputs}
        cos, sin = self.angles[self.positions, None].chunk(2, -1)
        q, k = self.rotated(x["q"], cos, sin), self.rotated(x["k"], cos, sin)
        self.pages.write(k, x.get("v"), self.slots)
        return e4m3_groups(q, q.shape[-1]) if self.case.quantises_q else (q,)

    def normalised(self, name: str) -> Tensor:
        x, weight = self.inputs[name], self.weights.get(name)
        if weight is None:
            return x
        weight = weight.to(x.dtype)
        if self.case.norms[name] is LayerNorm:
            return torch.layer_norm(x, weight.shape, weight, weight, EPS)
        return torch.rms_norm(x, weight.shape, weight, EPS)

    def rotated(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        offset, width = self.slice
        offset = min(offset, x.shape[-1] - width)  # K may be the rotary slice alone.
        before, pairs, after = x.tensor_split([offset, offset + width], -1)
        a, b = (pairs[..., 0::2], pairs[..., 1::2]) if self.interleaved else pairs.chunk(2, -1)
        turned = torch.stack([a * cos - b * sin, a * sin + b * cos], -1 if self.interleaved else -2)
        return torch.cat([before, turned.flatten(-2).to(x.dtype), after], -1)


def measure(name: str, tokens: int, turns: int) -> list[str]:
    torch.compiler.reset()
    steps = [Step(name, tokens) for _ in range(3)]
    calls: list[Callable[[], object]] = [steps[0].with_ropekit(), steps[1].in_pytorch]
    calls.append(torch.compile(steps[2].in_pytorch, fullgraph=True, dynamic=False))
    for call in calls:
        call()
    # PyTorch rounds after each step, which moves a few codes to their neighbours.
    ours, *others = (step.pages.read(step.slots)[0] for step in steps)
    if any((other - ours).norm() > 0.05 * ours.norm() for other in others):
        raise SystemExit(f"the contenders' {name} caches differ")
    repeats = max(1, TOKENS_PER_TRIAL // tokens)
    trials = [
        [timeit.timeit(call, timer=time.process_time, number=repeats) / repeats for call in calls]
        for _ in range(turns)
    ]
    fused, eager, compiled = map(min, zip(*trials, strict=True))
    return [f"`{name}`", f"{tokens:,}", *map(figure, (fused * 1e6, eager / fused, compiled / fused))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--tokens", nargs="+", type=int, default=[32, 2048])
    parser.add_argument("--turns", type=int, choices=range(1, 100), default=9, metavar="COUNT")
    arguments = parser.parse_args()
    if min(arguments.tokens) < 1:
        parser.error("--tokens must be positive")
    torch.set_num_threads(1)
    rows = [
        measure(name, tokens, arguments.turns) for name in arguments.formats for tokens in arguments.tokens
    ]
    print(table(["Format", "Tokens", "ropekit, µs", "Times as fast as eager", "As `torch.compile`"], rows))


if __name__ == "__main__":
    main()
