"""Runs a case, and holds it to what it promises."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import filter as matching

from .binary import Program
from .cases import BUDGETS_CUDA_MAJOR, Case
from .device import Run, meter
from .errors import MeterError, TrapError
from .measure import Counts


@dataclass(frozen=True)
class Verdict:
    case: str
    launches: list[Counts] = field(default_factory=list)
    check: str = ""  # How its tensors compare with the host back end's.
    failures: list[str] = field(default_factory=list)


def _failures(case: Case, run: Run) -> Iterator[str]:
    if case.traps:
        yield "the kernel did not trap"
    elif case.exact and run.differences:
        yield f"wrong: {'; '.join(run.differences)}"
    first = run.launches[0]
    yield from (f"executed no {pattern}" for pattern in case.executes if not matching(first.opcodes, pattern))
    if run.cuda_version // 1000 == BUDGETS_CUDA_MAJOR:
        for count, most in case.budget.items():
            if getattr(first, count) > most:
                yield f"{count} is {getattr(first, count)}, over its budget of {most}"


def judge(name: str, case: Case, program: Program, all_blocks: bool) -> Verdict:
    try:
        run = meter(program, case.keys, all_blocks)
    except MeterError as error:
        if case.traps and isinstance(error, TrapError):
            return Verdict(name, check="trapped, as it should")
        return Verdict(name, failures=[str(error)])
    check = "differs" if run.differences else f"{run.ulps:.0f} ulp" if run.ulps else "equal"
    return Verdict(name, run.launches, check, list(_failures(case, run)))
