"""The report as Markdown tables."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.report import rows as names
from benchmarks.report.comparing import select
from benchmarks.report.rows import FAILED, SKIPPED, Row

Column = Callable[[Row], str]


def _text(*keys: str) -> Column:
    return lambda row: ", ".join(str(row[key]) for key in keys if row.get(key))


def _number(key: str, form: str, scale: float = 1) -> Column:
    return lambda row: "" if row.get(key) is None else form.format(row[key] * scale)


def _rate(row: Row) -> str:
    if row.get("operations"):
        return f"{row['operations'] / row['seconds'] / 1e9:,.0f} GFLOP/s"
    return f"{row['bytes'] / row['seconds'] / 1e9:,.1f} GB/s" if row.get("bytes") else ""


WHAT = {"Work": _text("work"), "Input": _text("case"), "System": _text("system", "variant")}
TIMES = {
    "Warm, µs": _number("seconds", "{:,.1f}", 1e6),
    "Spread": _number("spread", "{:.0%}"),
    "Cold, µs": _number("cold_seconds", "{:,.1f}", 1e6),
    "Warm rate": _rate,
    "Of the limit, warm": _number("of_limit", "{:.0%}"),
    "Cold": _number("cold_of_limit", "{:.0%}"),
}
SPEEDUP = {"Against the best peer": _number("speedup", "{:.2f}x")}
TRAINED = {
    "Seconds": _number("seconds", "{:,.3f}"),
    "Test accuracy": _number("accuracy", "{:.1%}"),
    "Texts predicted a second": _number("texts_a_second", "{:,.0f}"),
}


def table(rows: Iterable[Row], left: dict[str, Column], right: dict[str, Column]) -> str:
    """Figures go on the `right`. Empty without rows."""
    columns = left | right
    cells = [[re.sub(r"[\\|`*<\[&]", r"\\\g<0>", column(row)) for column in columns.values()] for row in rows]
    lines = [list(columns), ["---"] * len(left) + ["--:"] * len(right), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if cells else ""


def of_works(rows: list[Row], *works: str) -> list[Row]:
    """In the order of `works`, with the rows of one input together."""
    chosen = [row for work in works for row in select(rows, work=work)]
    groups = list(dict.fromkeys((row["work"], row["case"]) for row in chosen))
    return sorted(chosen, key=lambda row: groups.index((row["work"], row["case"])))


def sweep_table(rows: list[Row]) -> str:
    """Each cell is the defaults' time over that of one choice."""
    defaults = {row["case"]: row["seconds"] for row in select(rows, variant=names.DEFAULTS)}
    choices: dict[str, Row] = {}
    for row in rows:
        if row["variant"] != names.DEFAULTS and row["case"] in defaults:
            speedup = defaults[row["case"]] / row["seconds"]
            choices.setdefault(row["variant"], {"choice": row["variant"]})[row["case"]] = speedup
    return table(choices.values(), {"Choice": _text("choice")}, {case: _number(case, "{:.2f}x") for case in defaults})


def title(report: dict[str, Any]) -> str:
    machine = report["machine"]
    processor = f"{machine['cores']} {machine['processor']} cores"
    place = machine["card"] or f"{processor}, without a GPU"
    return f"lightkern on {place}{' (quick: small inputs, not for quoting)' * report['quick']}"


def summary(report: dict[str, Any]) -> dict[str, str]:
    rows, goal = report["rows"], {"Work": _text("work"), "Goal": _text("goal"), "Verdict": _text("verdict")}
    reasons = {"Part": _text("part"), "What": _text("work", "case", "system", "variant"), "Why": _text("reason")}
    return {
        "Goals, set for an H100": table(report["goals"], goal, {"Measured": _text("shown")}),
        "Failures": table(select(rows, status=FAILED), reasons, {}),
        "Skipped": table(select(rows, status=SKIPPED), reasons, {}),
    }


def join(sections: dict[str, str]) -> str:
    return "\n\n".join(f"## {heading}\n\n{body}" for heading, body in sections.items() if body)


def markdown(report: dict[str, Any]) -> str:
    rows, noted = report["rows"], {"Note": _text("note")}
    in_step = {"Step": _text("case"), "Kernel": _text("variant")}
    by_time = sorted(select(rows, work=names.IN_STEP), key=lambda row: (row["case"], -row["seconds"]))
    sections = summary(report) | {
        "Checks": table(of_works(rows, names.CHECK, names.REPEATS), {"Check": _text("work", "case")} | noted, {}),
        "Limits": table(of_works(rows, names.COPY, names.PRODUCT), WHAT, {"Rate": _rate}),
        "Kernels and the step": table(of_works(rows, *names.KERNEL_WORKS), WHAT, TIMES | SPEEDUP),
        "Training, by the wall clock": table(of_works(rows, *names.TRAINING_WORKS), WHAT | noted, TRAINED | SPEEDUP),
        "Each kernel of a step": table(by_time, in_step, {"Launches": _text("launches")} | TIMES),
        "Sweep: speed against the defaults": sweep_table(select(rows, work=names.SWEEP)),
    }
    versions = ", ".join(f"{name} {version}" for name, version in report["machine"]["versions"].items())
    return f"# {title(report)}\n\n{versions}.\n\n{join(sections)}\n"
