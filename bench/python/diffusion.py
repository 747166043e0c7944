"""The QK norm and the rotation at FLUX's and Wan's shapes, in bfloat16, against diffusers' own code.

The calls take turns, on one CPU thread or on a GPU, and each one's median counts. A call of over a second at
Wan's size is made only once. On the CPU it needs Linux for the peak memory, and about 9 GiB for Wan.
"""

import argparse
import copy
import ctypes
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType

import torch
from diffusers.models.embeddings import apply_rotary_emb
from diffusers.models.transformers import transformer_wan
from torch import Tensor

import ropekit
from bench.machine import peak_kib
from bench.markdown import figure, table
from ropekit.diffusers import patch

Call = Callable[[], Sequence[Tensor]]
LONG_SECONDS = 1.0
NEVER_REUSED_BYTES = 32 << 20  # glibc gives each larger allocation new pages.
COPY = "a copy"
HEAD_DIM = 128
# The grid of tokens, the heads, and each axis's channels. FLUX's 4,608 tokens are 512 of text and 64 x 64.
MODELS = {"flux": ((1, 72, 64), 24, (16, 56, 56)), "wan": ((21, 30, 52), 40, (44, 42, 42))}

# Wan's rotation is a function inside its processor's method.
_WAN_CODE = next(
    x for x in transformer_wan.WanAttnProcessor.__call__.__code__.co_consts if isinstance(x, CodeType)
)
apply_wan_rotation = FunctionType(_WAN_CODE, vars(transformer_wan))


class Step(torch.nn.Module):
    """The lines of a processor between the projections and attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm_q, self.norm_k = (torch.nn.RMSNorm(width, 1e-6) for _ in "qk")

    def flux(self, q: Tensor, k: Tensor, table: tuple[Tensor, Tensor]) -> Sequence[Tensor]:
        q = apply_rotary_emb(self.norm_q(q), table, sequence_dim=1)
        k = apply_rotary_emb(self.norm_k(k), table, sequence_dim=1)
        return q, k

    def wan(self, q: Tensor, k: Tensor, table: tuple[Tensor, Tensor]) -> Sequence[Tensor]:
        q = apply_wan_rotation(self.norm_q(q.flatten(2)).view(q.shape), *table)
        k = apply_wan_rotation(self.norm_k(k.flatten(2)).view(k.shape), *table)
        return q, k


class Layer:
    """One layer's Q and K, its norms and its table, and the ways to apply them."""

    def __init__(self, model: str, device: torch.device) -> None:
        grid, heads, dims = MODELS[model]
        self.model, self.is_wan = model, model == "wan"
        self.rope = ropekit.Rope.axial(dims, pairing="interleaved")
        self.ids = torch.cartesian_prod(*map(torch.arange, grid)).T.contiguous().to(device)[:, None]
        shape = (1, self.ids.shape[-1], heads, HEAD_DIM)
        self.inputs = [torch.randn(shape, dtype=torch.bfloat16, device=device).requires_grad_() for _ in "qk"]
        self.outputs = (torch.zeros_like(self.inputs[0]), torch.zeros_like(self.inputs[0]))
        self.step = Step(heads * HEAD_DIM if self.is_wan else HEAD_DIM).to(device, torch.bfloat16)
        self.norms = [self.step.norm_q, self.step.norm_k]
        self.patched_steps = [patch(copy.copy(self.step), threads=1)]
        positions = self.ids[torch.as_tensor(self.rope.pair_axis), 0].T
        angles = positions * torch.tensor(self.rope.inv_freq, device=device)
        self.by_pair = angles.cos().float(), angles.sin().float()
        by_channel = (half.repeat_interleave(2, dim=1) for half in self.by_pair)
        self.table = tuple(half[None, :, None] if self.is_wan else half for half in by_channel)

    def stock(self) -> Sequence[Tensor]:
        return self.run(self.step)

    def patched(self, is_first: bool = False) -> Sequence[Tensor]:
        """The first layer of a pass also makes the table that the later ones share."""
        self.patched_steps.append(copy.copy(self.patched_steps[0]))
        if is_first:
            self.table = tuple(half.detach() for half in self.table)
        return self.run(self.patched_steps[-1])

    def run(self, step: Step) -> Sequence[Tensor]:
        results: Sequence[Tensor] = getattr(step, self.model)(*self.inputs, self.table)
        return results

    def fused(self, exact: bool, out: tuple[Tensor, Tensor] | None = None) -> Sequence[Tensor]:
        q, k = self.inputs
        q_norm, k_norm = (ropekit.RmsNorm(norm.weight, across_heads=self.is_wan) for norm in self.norms)
        table = None if exact else self.by_pair
        return self.rope.apply(
            q, k, self.ids if exact else 0, table=table, q_norm=q_norm, k_norm=k_norm, out=out
        )

    def train(self, forward: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        return torch.autograd.grad(
            forward(), [*self.inputs, *(norm.weight for norm in self.norms)], self.outputs
        )


def sample(results: Sequence[Tensor]) -> list[Tensor]:
    """Copies every 31st token of each activation, and all of each weight's gradient."""
    return [(x[:, ::31] if x.dim() == 4 else x).clone() for x in results]


def require_close(got: Sequence[Tensor], want: Sequence[Tensor]) -> None:
    """diffusers rounds to bfloat16 between its steps, which gives about 0.4%. A wrong rotation gives 100%."""
    for x, y in zip(got, want, strict=True):
        if not (x - y).norm(dtype=torch.float32) < 0.02 * y.norm(dtype=torch.float32):
            raise SystemExit("ropekit's result is not diffusers'")


def seconds(call: Call, device: torch.device) -> float:
    if device.type == "cpu":
        start = time.process_time()  # This leaves out the time that other programs had the core.
        call()
        return time.process_time() - start
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The GPU is kept busy while Python queues the call, and its cache is left with other data.
    ballast = torch.empty(1 << 30, dtype=torch.float32, device=device)
    ballast.sum()
    before.record()
    call()
    after.record()
    after.synchronize()
    return float(before.elapsed_time(after)) / 1e3


def watch_memory(device: torch.device) -> Callable[[], float]:
    """Gives a function that says by how many MiB the memory in use has risen at most since now."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return lambda: (torch.cuda.max_memory_allocated() - before) / 2**20

    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that stayed resident would hide the call's own.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_kib()
    return lambda: (peak_kib() - before) / 2**10


def compare(title: str, calls: Mapping[str, Call], device: torch.device, turns: int) -> Iterator[list[str]]:
    """Ratios are to the first call. One run of each gives its peak memory and checks its result."""
    samples: dict[str, list[float]] = {}
    peaks, want = {}, None
    for name, call in calls.items():
        print(f"{title}: {name}", file=sys.stderr)
        peak_mib, start = watch_memory(device), time.process_time()
        got = call()
        elapsed, peaks[name] = time.process_time() - start, peak_mib()
        # The allocator reuses smaller tensors, so a first run with those would be unfairly slow.
        is_typical = device.type == "cpu" and elapsed > LONG_SECONDS and got[0].nbytes > NEVER_REUSED_BYTES
        samples[name] = [elapsed] if is_typical else []
        if name != COPY and want is None:
            want = sample(got)
        elif name != COPY and want is not None:
            require_close(sample(got), want)
        del got
    for name in [name for name in calls if not samples[name]] * turns:
        samples[name].append(seconds(calls[name], device))
    medians = [statistics.median(times) for times in samples.values()]
    for name, median in zip(calls, medians, strict=True):
        milliseconds = figure(median * 1e3) if device.type == "cpu" else f"{median * 1e3:.3f}"
        yield [title, name, milliseconds, figure(median / medians[0]), f"{peaks[name]:,.0f}"]


def measure(model: str, device: torch.device, turns: int) -> Iterator[list[str]]:
    layer = Layer(model, device)
    torch.compiler.reset()
    compiled = torch.compile(layer.stock, fullgraph=True, dynamic=False)
    compiled_patch = partial(torch.compile(layer.run, fullgraph=True, dynamic=False), layer.patched_steps[0])
    with torch.no_grad():
        for warm_up in (compiled, compiled_patch, layer.patched):
            require_close(sample(layer.fused(exact=True)), sample(warm_up()))
        new_outputs: dict[str, Call] = {
            "patched": layer.patched,
            "patched, a pass's first layer": partial(layer.patched, is_first=True),
            "patched, torch.compile": compiled_patch,
            "diffusers, eager": layer.stock,
            "diffusers, torch.compile": compiled,
            COPY: lambda: [x.clone() for x in layer.inputs],
        }
        yield from compare(f"{model}, into new tensors", new_outputs, device, turns)
        given_outputs: dict[str, Call] = {
            COPY: lambda: [out.copy_(x) for out, x in zip(layer.outputs, layer.inputs, strict=True)],
            "ropekit, the model's table": partial(layer.fused, exact=False, out=layer.outputs),
            "ropekit, exact angles": partial(layer.fused, exact=True, out=layer.outputs),
        }
        yield from compare(f"{model}, into given tensors", given_outputs, device, turns)
    # These are now the outputs' gradients. A rotated input would make the gradient nearly zero.
    for out, x in zip(layer.outputs, reversed(layer.inputs), strict=True):
        out.copy_(x.detach())
    training: dict[str, Call] = {
        "patched": partial(layer.train, layer.patched),
        "diffusers, eager": partial(layer.train, layer.stock),
    }
    yield from compare(f"{model}, forward and backward", training, device, turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--turns", type=int, choices=range(1, 100), default=9, metavar="COUNT")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    device = torch.device(arguments.device)
    rows = [row for model in arguments.models for row in measure(model, device, arguments.turns)]
    print(table(["Case", "Call", "ms", "Ratio", "Peak MiB"], rows))


if __name__ == "__main__":
    main()
