"""Prints a study as tables, as CSV or as JSON."""

import math
from dataclasses import asdict

from ropekit.cli.attention.results import Group, Run, Study
from ropekit.cli.output import Row, print_csv, print_json, print_rows, printable


def print_study(study: Study, by: str, pairs: bool, form: str) -> None:
    if form == "json":
        _print_json(study, by)
    elif form == "csv":
        _print_csv(study, by, pairs)
    else:
        _print_text(study, by, pairs)


def _medians(group: Group) -> dict[str, float]:
    return dict(zip(("q_wavelength", "k_wavelength"), group.median_wavelengths(), strict=True))


def _print_json(study: Study, by: str) -> None:
    def means(group: Group) -> Row:
        kernel = {"kernel": group.kernel} if study.kernel_edges else {}
        return {"sink": group.sink, "mass": group.mass, **_medians(group), **kernel}

    def row(group: Group) -> Row:
        window = {"window": group.heads[0].window} if group.place else {}
        return {**group.place, **window, **means(group), "pairs": [asdict(pair) for pair in group.pairs()]}

    runs = [
        {
            "rotation": run.label,
            "perplexity": run.perplexity,
            **means(run.groups("model")[0]),
            "rows": [row(group) for group in run.groups(by)],
        }
        for run in study.runs
    ]
    print_json(vars(study) | {"runs": runs})


def _print_csv(study: Study, by: str, pairs: bool) -> None:
    rows: list[Row] = []
    for run, group in _side_by_side(study, by):
        lead = {"rotation": run.label, "perplexity": run.perplexity, **group.place}
        if pairs:
            rows += [lead | asdict(pair) for pair in group.pairs()]
        elif study.kernel_edges:
            rows.append(
                lead | {f"logit_from_{a}": x for a, x in zip(study.kernel_edges, group.kernel, strict=False)}
            )
        else:
            # A spreadsheet would read a name such as 1-3 as a date.
            mass = {f"from_{edge}": value for edge, value in zip(study.edges, group.mass, strict=True)}
            rows.append({**lead, "sink": group.sink, **mass, **_medians(group)})
    print_csv(rows)


def _print_text(study: Study, by: str, pairs: bool) -> None:
    def mass(group: Group) -> Row:
        shares = zip(["sink", *study.buckets], [group.sink, *group.mass], strict=True)
        medians = {name: _length(value) for name, value in _medians(group).items()}
        return {**{name: _percent(value) for name, value in shares}, **medians}

    print(f"{printable(study.subject)}.\n{study.method}")
    print(
        "Columns give the % of attention at each distance, and the median wavelength of q's and k's weight.\n"
    )
    print_rows(
        [
            {"rotation": run.label, "perplexity": run.perplexity and f"{run.perplexity:,.2f}", **mass(group)}
            for run, group in _side_by_side(study, "model")
        ]
    )
    several, rows = len(study.runs) > 1, list[Row]()
    for run, group in _side_by_side(study, by):
        lead = {**({"rotation": run.label} if several else {}), **group.place}
        if pairs:
            for pair in group.pairs():
                shares = {"q %": _percent(pair.q_share), "k %": _percent(pair.k_share)}
                rows.append({**lead, "pair": pair.pair, "wavelength": _length(pair.wavelength), **shares})
        elif study.kernel_edges:
            logits = [None if math.isnan(x) else f"{x:.2f}" for x in group.kernel]
            rows.append({**lead, **dict(zip(study.kernel_buckets, logits, strict=True))})
        elif group.place:
            rows.append({**lead, **mass(group)})
    if rows:
        print(
            "\nThe mean logit at each distance, from each head's mean q and k." if study.kernel_edges else ""
        )
        print_rows(rows, text_columns=int(several))


def _side_by_side(study: Study, by: str) -> list[tuple[Run, Group]]:
    """Puts every rotation's row for a layer or head together."""
    groups = zip(*(run.groups(by) for run in study.runs), strict=True)
    return [pair for same_place in groups for pair in zip(study.runs, same_place, strict=True)]


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _length(wavelength: float) -> str:
    return "inf" if math.isinf(wavelength) else f"{wavelength:,.{int(wavelength < 100)}f}"
