"""The results as Markdown: a summary, every time, and every error."""

from collections.abc import Iterator, Sequence

from ..markdown import table
from .contest import CEILING, FAR_POSITIONS, Results
from .roster import OURS, ROPEKIT, Contender
from .timing import Timing


def markdown(results: Results, contenders: Sequence[Contender], brief: bool = False) -> str:
    """A brief report has no times, and only the errors of each library's first form in the first dtype."""
    dtypes = list(dict.fromkeys(case.dtype for case in results.timings))
    sections = [*_summary(results, contenders)]
    if brief:
        firsts: dict[str, Contender] = {}
        for contender in contenders:
            firsts.setdefault(contender.library, contender)
        sections += _errors(results, list(firsts.values()), dtypes[:1])
    else:
        sections += [*_times(results), *_errors(results, contenders, dtypes)]
    sections += [f"Missing: {name}." for name in results.missing]
    sections += [f"Failed, and not timed: {failure}" for failure in results.failures]
    return "\n\n".join(sections) + "\n"


def _summary(results: Results, contenders: Sequence[Contender]) -> Iterator[str]:
    def row(timings: dict[str, Timing]) -> list[str]:
        timed = [c for c in contenders if c.name in timings]
        ours, peers = [c for c in timed if c.name in OURS], [c for c in timed if c.name not in OURS]
        cells = [
            _speed(timings, *([c for c in side if c.in_place == in_place] for side in (ours, peers)))
            for in_place in (True, False)
        ]
        over_ceiling = f"{timings[ours[0].name].median / timings[CEILING].median:.2f}" if ours else "-"
        return [*cells, _speed(timings, ours, peers), over_ceiling]

    yield (
        "ropekit's speed over the fastest peer's, so above 1 is faster. The first two columns of figures are "
        "like for like. The last two are for ropekit in place, where it has that form."
    )
    yield table(
        ["pairing", "case", "in place", "separate outputs", "peer of any kind", "time over the ceiling's"],
        ([case.pairing, case.label, *row(timings)] for case, timings in results.timings.items()),
    )


def _speed(timings: dict[str, Timing], ours: Sequence[Contender], peers: Sequence[Contender]) -> str:
    if not ours:
        return "-"
    if not peers:
        return "no peer"
    fastest = min((peer.name for peer in peers), key=timings.__getitem__)
    return f"{timings[fastest].median / timings[ours[0].name].median:.2f} ({fastest})"


def _times(results: Results) -> Iterator[str]:
    yield "Each cell: median microseconds ± spread (time over the ceiling's, time over ropekit's)."
    for pairing in dict.fromkeys(case.pairing for case in results.timings):
        columns = {case.label: found for case, found in results.timings.items() if case.pairing == pairing}
        names = dict.fromkeys(name for found in columns.values() for name in found)
        rows = ([name, *(_time(found, name) for found in columns.values())] for name in names)
        yield table([pairing, *columns], rows)


def _time(timings: dict[str, Timing], name: str) -> str:
    if name not in timings:
        return "-"
    median, spread = timings[name]
    ratios = (f"{median / timings[base].median:.2f}" for base in (CEILING, ROPEKIT.name) if base in timings)
    return f"{median * 1e6:,.{2 if median < 1e-4 else 0}f} ± {spread:.0%} ({', '.join(ratios)})"


def _errors(results: Results, contenders: Sequence[Contender], dtypes: Sequence[str]) -> Iterator[str]:
    rows = []
    for c in contenders:
        settings = {
            "f32 table" if c.reads_table else "its own": results.errors,
            "exact table": results.errors_with_exact_table,
        }
        for angles, errors in settings.items():
            cells = [" / ".join(f"{error:.0e}" for error in errors.get((c.name, x), ())) for x in dtypes]
            if any(cells):
                rows.append([c.name, angles, *(cell or "-" for cell in cells)])
    yield (
        "Errors. The f32 table is made from f32 angles, as model code makes it, so an error that grows with "
        "the position there is the table's, and not the peer's. With an exact table, or with its own angles, "
        "the error is the contender's, with the rounding to its dtype."
    )
    yield table(["error", "angles", *(f"{dtype} at {' / '.join(FAR_POSITIONS)}" for dtype in dtypes)], rows)
