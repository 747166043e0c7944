"""Runs a driver, which is linked with runtime.cpp, and acts as its GPU."""

import mmap
import os
import subprocess
from dataclasses import dataclass, field
from math import prod

import numpy as np

from .binary import Program
from .errors import MeterError
from .floats import FORMATS, Array, decode, ulp
from .machine import GLOBAL_BASE, Launch
from .measure import Counts, measure

MEMORY_BYTES = 16 << 30  # Only the pages that are touched exist.
GUARD_BYTES = 1 << 20  # At least this many lie between two allocations.
CANCELLED = 2.0**-10  # Inputs are near 1, so a smaller result has cancelled, and is held to this one's ulp.


@dataclass
class Run:
    """What a driver's launches cost, and how its tensors compare with the host back end's."""

    launches: list[Counts] = field(default_factory=list)
    cuda_version: int = 0  # Of the toolkit that built it, such as 13000.
    ulps: float = 0  # The largest difference.
    differences: list[str] = field(default_factory=list)  # Those that are too large.


class Device:
    """Each public method answers the request of that name in runtime.cpp."""

    def __init__(self, program: Program, all_blocks: bool) -> None:
        self.program, self.all_blocks, self.run = program, all_blocks, Run()
        self.file = os.memfd_create("device")
        os.ftruncate(self.file, MEMORY_BYTES)
        self.memory = np.frombuffer(mmap.mmap(self.file, MEMORY_BYTES), np.uint8)
        self.allocations: dict[int, tuple[int, bool]] = {0: (0, False)}  # By start: end, and if it counts.
        self.top = GUARD_BYTES
        self.writes: list[Array] = []  # For each launch, a mark on each byte written.

    def allocate(self, size: int, counted: int) -> list[int]:
        start, self.top = self.top, self.top + (size // GUARD_BYTES + 2) * GUARD_BYTES
        if self.top > MEMORY_BYTES:
            raise MeterError(f"the device has only {MEMORY_BYTES >> 30} GiB, and never reuses any")
        self.allocations[start] = (start + size, bool(counted))
        return [GLOBAL_BASE + start, self.file, start]

    def parameter_sizes(self, symbol: str) -> list[int]:
        return [size for _, size in self.program.kernel(symbol).parameter_spans]

    def occupancy(self, symbol: str, threads: int, shared: int) -> list[int]:
        return [self.program.kernel(symbol).blocks_per_sm(threads, shared)]

    def launch(self, symbol: str, cuda_version: int, *numbers: int) -> None:
        """`numbers` are the grid, the block, the dynamic shared bytes, and the parameters' bytes."""
        kernel, grid, block, shared = self.program.kernel(symbol), numbers[:3], numbers[3:6], numbers[6]
        fits = 0 < prod(block) <= kernel.max_threads and kernel.blocks_per_sm(prod(block), shared)
        if not fits or not prod(grid) or max(grid[1:]) > 65535:
            raise MeterError(f"an H100 cannot run {kernel.name} as {grid} x {block}, {shared} bytes shared")
        parameters, given = b"", bytes(numbers[7:])
        for offset, size in kernel.parameter_spans:
            parameters, given = parameters.ljust(offset, b"\0") + given[:size], given[size:]
        spans = np.array([(start, *rest) for start, rest in self.allocations.items()], np.uint64)
        read, written = np.zeros((2, self.top), bool)
        launch = Launch(kernel, grid, block, shared, parameters, self.memory, spans, read, written)
        self.run.launches.append(measure(launch, self.all_blocks))
        self.run.cuda_version = cuda_version
        self.writes.append(written)

    def compare(self, dtype: str, address: int, expected_address: int, ulps: int) -> None:
        start, kind = address - GLOBAL_BASE, dtype.removeprefix("f8_").upper()
        size, bits = self.allocations[start][0] - start, f"uint{FORMATS[kind][0] if kind in FORMATS else 8}"
        got, expected = (
            self.memory[at - GLOBAL_BASE :][:size].view(bits) for at in (address, expected_address)
        )
        written = np.zeros(len(got), bool)
        for marks in self.writes:
            written |= marks[start:][:size].view(bits) != 0
        # The blocks that were not sampled wrote nothing, so then only what was written can be compared.
        at = np.flatnonzero(
            written if any(launch.sampled for launch in self.run.launches) else got != expected
        )
        at = at[got[at] != expected[at]]
        distance = np.full(len(at), np.inf)
        if kind in FORMATS:
            x, y = (decode(values[at].astype(np.uint64), kind) for values in (got, expected))
            if ulps:
                distance = np.where(
                    written[at], abs(x - y) / ulp(np.maximum(abs(y), CANCELLED), kind), np.inf
                )
            distance[np.isnan(x) & np.isnan(y)] = 0  # A NaN's bits are each processor's own choice.
        self.run.ulps = max(self.run.ulps, float(np.ceil(distance.max(initial=0))))
        if len(wrong := at[~(distance <= ulps)]):
            unwritten = np.count_nonzero(~written[wrong])
            self.run.differences.append(
                f"{len(wrong)} {dtype} values from index {wrong[0]}, {unwritten} unwritten"
            )


def meter(program: Program, keys: str, all_blocks: bool) -> Run:
    device = Device(program, all_blocks)
    (requests_in, requests_out), (replies_in, replies_out) = os.pipe(), os.pipe()
    pipes = {"METER_REQUESTS": f"/dev/fd/{requests_out}", "METER_REPLIES": f"/dev/fd/{replies_in}"}
    passed = (device.file, requests_out, replies_in)
    child = subprocess.Popen(
        [program.path, *keys.split()],
        env=os.environ | pipes,
        pass_fds=passed,
        stderr=subprocess.PIPE,
        text=True,
    )
    for file in passed:
        os.close(file)
    with child, os.fdopen(requests_in) as requests, os.fdopen(replies_out, "w") as replies:
        for name, *words in map(str.split, requests):
            with np.errstate(all="ignore"):  # A kernel's arithmetic may overflow, and wraps.
                answer = getattr(device, name)(*(int(x, 0) if x[0].isdigit() else x for x in words))
            print(*answer or [], file=replies, flush=True)
        complaint = child.communicate()[1].strip()
    if child.returncode != 0:
        raise MeterError(complaint or f"the driver ended with status {child.returncode}")
    if not device.run.launches:
        raise MeterError("the call launched no kernel")
    return device.run
