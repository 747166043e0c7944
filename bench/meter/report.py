"""The meter's two tables: a line for each launch, and the manual's comparison with the peers."""

import re
from collections.abc import Iterator, Mapping

from .. import markdown
from .verdict import Verdict

_LINE = "{:<23} {:<17} {:>16} {:>4} {:>5} {:>6} {:>5} {:>5} {:>7} {:>9}  {}"
HEADING = _LINE.format(
    "case",
    "kernel",
    "grid x block",
    "regs",
    "warps",
    "params",
    "instr",
    "waits",
    "per 16B",
    "in flight",
    "check",
)

# For each job, the name that each contender's cases have before their number of tokens.
_CONTENDERS = ("ropekit, own angles", "ropekit, a table", "SGLang", "FlashInfer", "vLLM")
_JOBS = {
    "Rotate": ("rotate", "table", "sglang-table", "flashinfer-table", None),
    "Rotate and store": ("store", "store-table", "sglang-store", None, None),
    "Norm, rotate and store": ("fused-bf16", "fused-bf16-table", None, None, "vllm-fused"),
}
COMPARED = [f"{name}-{tokens}" for names in _JOBS.values() for name in names if name for tokens in (32, 8192)]


def _extents(sizes: tuple[int, ...]) -> str:
    return re.sub(r"(,1)+$", "", ",".join(map(str, sizes)))


def lines(verdict: Verdict) -> Iterator[str]:
    for launch in verdict.launches:
        yield _LINE.format(
            verdict.case,
            launch.kernel[:17],
            f"{_extents(launch.grid)} x {_extents(launch.block)}",
            launch.registers,
            f"{launch.warps_per_sm}/{launch.max_warps_per_sm}",
            launch.parameter_bytes,
            launch.instructions,
            launch.waits,
            launch.per_16_bytes or "-",
            launch.bytes_in_flight,
            verdict.check + (", sampled" if launch.sampled else ""),
        )
    if verdict.check and not verdict.launches:
        yield f"{verdict.case:<23} {verdict.check}"
    yield from (f"{verdict.case:<23} FAILED: {failure}" for failure in verdict.failures)


def comparison(verdicts: Mapping[str, Verdict]) -> str:
    def cell(name: str | None) -> str:
        if name is None:
            return "-"
        decode, prefill = (verdicts[f"{name}-{tokens}"].launches for tokens in (32, 8192))
        if not (decode and prefill):
            return "failed"
        return f"{decode[0].instructions}, {decode[0].waits}; {prefill[0].per_16_bytes:.0f}"

    return markdown.table(("Job", *_CONTENDERS), [(job, *map(cell, names)) for job, names in _JOBS.items()])
