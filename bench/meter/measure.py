"""Runs a launch, or a sample of its blocks, and sums up the warps' counts."""

from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from . import opcodes  # noqa: F401  # Importing them registers them.
from .floats import Array
from .machine import Launch, Machine

MULTIPROCESSORS = 132
WHOLE_THREADS = 1 << 17  # A launch of more is sampled.
SAMPLED_BLOCKS = 256
BATCH_THREADS = 1 << 14


@dataclass(frozen=True)
class Counts:
    """What one launch costs. docs/performance.md defines the counts."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    registers: int
    warps_per_sm: int
    max_warps_per_sm: int
    parameter_bytes: int
    instructions: int
    waits: int
    per_16_bytes: float | None  # None if it moved no byte that counts.
    bytes_in_flight: int
    sampled: bool
    opcodes: list[str]  # Those that it executed.


def sample(blocks: int, count: int) -> Array:
    """A block from each equal stretch of the grid, at random so that no period of roles is favoured."""
    edges = np.arange(count + 1) * blocks // count
    return np.append(np.random.default_rng(0).integers(edges[:-2], edges[1:-1]), blocks - 1)


def measure(launch: Launch, all_blocks: bool) -> Counts:
    blocks, threads = prod(launch.grid), prod(launch.block)
    whole = all_blocks or blocks * threads <= WHOLE_THREADS
    chosen, batch = sample(blocks, blocks if whole else min(blocks, SAMPLED_BLOCKS)), BATCH_THREADS // threads
    tallies = [Machine(launch, chosen[i : i + batch]).run() for i in range(0, len(chosen), batch)]
    instructions = np.concatenate([tally.instructions for tally in tallies])
    in_flight = np.concatenate([tally.most_in_flight for tally in tallies])
    counted = [slice(start, end) for start, end, counts in launch.allocations if counts]
    moved = sum(int(np.count_nonzero(x[span])) for span in counted for x in (launch.read, launch.written))
    warps, fit = ceil(threads / 32), launch.kernel.blocks_per_sm(threads, launch.dynamic_shared)
    resident = min(fit, ceil(blocks / MULTIPROCESSORS)) * warps
    return Counts(
        kernel=launch.kernel.name,
        grid=launch.grid,
        block=launch.block,
        registers=launch.kernel.registers,
        warps_per_sm=resident,
        max_warps_per_sm=fit * warps,
        parameter_bytes=len(launch.parameters),
        instructions=int(instructions.max()),
        waits=max(0, *(int(tally.waits.max()) for tally in tallies)),
        per_16_bytes=round(int(instructions.sum()) * 32 * 16 / moved, 1) if moved else None,
        bytes_in_flight=round(in_flight.mean() * resident),
        sampled=len(chosen) < blocks,
        opcodes=sorted({name for tally in tallies for name in tally.executed}),
    )
