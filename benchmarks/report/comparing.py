"""Set the rows against each other: lightkern against its peers, kernels against the limits, and the four goals."""

from collections.abc import Iterable
from typing import Any

from benchmarks.report.rows import COPY, EPOCH, OK, PRODUCT, REPEATS, TRAINING, Row
from benchmarks.variants import Mode


def select(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row.get(key) == value for key, value in ({"status": OK} | wanted).items())]


def _place(row: Row, device: str) -> str:
    return "cpu" if row["system"] == "lightkern cpu" else device


def _least(rows: Iterable[Row], key: str = "seconds") -> float | None:
    return min((row[key] for row in rows), default=None)


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None


def add_ratios(rows: list[Row], device: str) -> list[Row]:
    """`of_limit` is a share of the best copy or matrix rate. `speedup` is over the fastest peer of another library."""
    compared = []
    for row in rows:
        ratios: Row = {}
        if row["status"] == OK and "seconds" in row:
            here = [other for other in rows if _place(other, device) == _place(row, device)]
            amount = "operations" if row.get("operations") else "bytes"
            precision = row.get("precision", row["case"])
            limits = select(here, work=PRODUCT, case=precision) if amount == "operations" else select(here, work=COPY)
            limit = max((each[amount] / each["seconds"] for each in limits), default=None)
            ratios["of_limit"] = _ratio(_ratio(row.get(amount), row["seconds"]), limit)
            ratios["cold_of_limit"] = _ratio(_ratio(row.get(amount), row.get("cold_seconds")), limit)
            if row["system"].startswith("lightkern"):
                same = select(rows, work=row["work"], case=row["case"])
                peers = [other for other in same if not other["system"].startswith("lightkern")]
                ratios["speedup"] = _ratio(_least(peers), row["seconds"])
        compared.append(row | {key: value for key, value in ratios.items() if value is not None})
    return compared


def goals(rows: list[Row], device: str, judged: bool) -> list[Row]:
    """From rows that have their ratios. A goal against PyTorch's best needs all its modes to have run."""
    system, on_gpu = f"lightkern {device}", device == "cuda"
    modes = [Mode(compiled, graphed) for compiled in (False, True) for graphed in (False, True)[: 1 + on_gpu]]

    def ours(work: str, **wanted: Any) -> Row:
        return next(iter(select(rows, work=work, system=system, **wanted)), {})

    def against(row: Row, modes: list[Mode]) -> float | None:
        times = [_least(select(rows, work=row.get("work"), case=row.get("case"), system=mode.name)) for mode in modes]
        return None if None in times else _ratio(min(filter(None, times)), row.get("seconds"))

    def goal(work: str, target: str, value: Any, shown: str, met: bool) -> Row:
        verdict = "not measured" if value is None else "not judged" if not judged else "met" if met else "missed"
        return {"work": work, "goal": target, "value": value, "shown": shown, "verdict": verdict}

    def at_least(work: str, target: str, value: float | None, least: float, form: str = "{:.2f}x") -> Row:
        return goal(work, target, value, "" if value is None else form.format(value), (value or 0) >= least)

    gather = ours("gather", case="large, uniform", variant="fused")
    scatter, step = ours("scatter", case="large, Zipf", variant="fused"), ours("step", variant="fused")
    repeats = next((row.get("same_bits") for row in rows if (row["work"], row["system"]) == (REPEATS, system)), None)
    training = ours(TRAINING, is_the_goal=True)
    epoch, seconds = ours(EPOCH) if training else {}, training.get("seconds")
    names = "Scatter-add with update, Zipf ids", "The sentiment example's step", "DistilBERT on SST-5, five epochs"
    return [
        at_least(
            "Gather with masked mean, large table", "80% of the copy rate", gather.get("cold_of_limit"), 0.8, "{:.0%}"
        ),
        at_least(names[0], "2x PyTorch's best", against(scatter, modes), 2),
        goal(names[0], "deterministic", repeats, {True: "yes", False: "no", None: ""}[repeats], bool(repeats)),
        at_least(names[1], "10x PyTorch eager", against(step, modes[:1]), 10),
        at_least(names[1], "2x compiled with graphs", against(step, [Mode(compiled=True, graphed=True)]), 2),
        at_least(names[2], "2x PyTorch's best", against(epoch, modes), 2),
        goal(names[2], "6 seconds of training", seconds, f"{seconds:.1f} s" if seconds else "", (seconds or 0) <= 6),
    ]
