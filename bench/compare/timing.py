"""Times calls in turns, so that a slow spell of the machine falls on all of them."""

import statistics
import timeit
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

from .workload import Workload

Call = Callable[[], object]
Trial = Callable[[], float]  # Returns the seconds per call.

_BYTES_PER_TRIAL = {"cpu": 32 << 20, "cuda": 256 << 20}  # Enough to hide the clock's own cost.
_MOST_CALLS_PER_TRIAL = 100


class Timing(NamedTuple):
    median: float  # Seconds.
    spread: float  # Half the interquartile range, over the median.


def ceiling(work: Workload) -> Call:
    """Moves the same bytes and computes nothing: in place on the CPU, and as a copy on the GPU."""
    if work.case.device == "cuda":
        return lambda: work.spare_storage.copy_(work.storage)
    words = work.storage.view(torch.int32).numpy()
    return lambda: words.__ixor__(0)


def take_turns(work: Workload, calls: Mapping[str, Call], turns: int) -> dict[str, Timing]:
    device = work.case.device
    repeats = min(max(1, _BYTES_PER_TRIAL[device] // work.storage.nbytes), _MOST_CALLS_PER_TRIAL)
    trials = [
        (name, (_on_gpu if device == "cuda" else _on_cpu)(call, repeats)) for name, call in calls.items()
    ]
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(turns):
        first = turn % len(trials)
        for name, trial in trials[first:] + trials[:first]:
            work.restore()  # A rounded table also scales, so values would drift to 0 or infinity.
            samples[name].append(trial())
    return {name: _summary(seconds) for name, seconds in samples.items()}


def _summary(seconds: list[float]) -> Timing:
    low, median, high = statistics.quantiles(seconds, method="inclusive")
    return Timing(median, (high - low) / 2 / median)


def _on_cpu(call: Call, repeats: int) -> Trial:
    return lambda: timeit.timeit(call, number=repeats) / repeats


def _on_gpu(call: Call, repeats: int) -> Trial:
    """Replays a captured graph, as an engine does, so that no contender is charged for its Python."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def trial() -> float:
        graph.replay()  # Keeps the GPU busy while the timed replay is launched.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / repeats

    return trial
