"""The results as Markdown."""

from collections.abc import Iterable, Sequence

from .contest import CEILING, FAR_POSITIONS, Results
from .roster import ROPEKIT, Contender
from .timing import Timing


def markdown(results: Results, contenders: Sequence[Contender]) -> str:
    sections = ["Each cell: median microseconds ± spread (time over the ceiling's, time over ropekit's)."]
    for pairing in dict.fromkeys(case.pairing for case in results.timings):
        columns = {case.label: found for case, found in results.timings.items() if case.pairing == pairing}
        names = dict.fromkeys(name for found in columns.values() for name in found)
        rows = ([name, *(_cell(found, name) for found in columns.values())] for name in names)
        sections.append(_table([pairing, *columns], rows))

    dtypes = list(dict.fromkeys(case.dtype for case in results.timings))
    header = ["error", "in place", *(f"{dtype} at {' / '.join(FAR_POSITIONS)}" for dtype in dtypes)]
    rows = (
        [c.name, "yes" if c.in_place else "no", *(_errors(results, c.name, dtype) for dtype in dtypes)]
        for c in contenders
        if any(name == c.name for name, _ in results.errors)
    )
    sections.append(_table(header, rows))
    sections += [f"Missing: {name}." for name in results.missing]
    sections += [f"Failed, and not timed: {failure}" for failure in results.failures]
    return "\n\n".join(sections) + "\n"


def _cell(timings: dict[str, Timing], name: str) -> str:
    if name not in timings:
        return "-"
    median, spread = timings[name]
    ratios = (f"{median / timings[base].median:.2f}" for base in (CEILING, ROPEKIT.name) if base in timings)
    return f"{median * 1e6:,.{2 if median < 1e-4 else 0}f} ± {spread:.0%} ({', '.join(ratios)})"


def _errors(results: Results, name: str, dtype: str) -> str:
    return " / ".join(f"{error:.0e}" for error in results.errors.get((name, dtype), ())) or "-"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
