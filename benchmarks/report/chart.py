"""The report as bars: a panel for each piece of work, and a bar for each system."""

import math
from pathlib import Path
from typing import Any

from benchmarks.report import rows as names
from benchmarks.report.page import of_works, title
from benchmarks.report.rows import Row, Skip

COLUMNS = 3
PLAIN = {"parse_math": False}  # a model's name may hold a dollar sign


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _panels(report: dict[str, Any]) -> dict[str, dict[str, Row]]:
    """lightkern as it comes, and the fastest variant of each peer."""
    panels: dict[str, dict[str, Row]] = {}
    for row in of_works(report["rows"], *names.KERNEL_WORKS, names.SENTIMENT, names.EPOCH, names.CLASSIFIER):
        if not row["system"].startswith("lightkern") or row.get("variant", "fused") == "fused":
            bars = panels.setdefault(f"{row['work']}: {row['case']}", {})
            bars[row["system"]] = min(bars.get(row["system"], row), row, key=lambda each: each["seconds"])
    return panels


def draw(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    if not (panels := _panels(report)):
        raise Skip("no timings to draw")
    lines, most = math.ceil(len(panels) / COLUMNS), max(map(len, panels.values()))
    figure = Figure((15, 0.8 + lines * (0.6 + 0.25 * most)), layout="constrained")
    figure.suptitle(f"{title(report)}\nWarm times: shorter is better, and each panel has its own scale", **PLAIN)
    for number, (heading, bars) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, COLUMNS, number)
        systems = sorted(bars, key=lambda system: bars[system]["seconds"])
        seconds = [bars[system]["seconds"] for system in systems]
        colours = ["C0" if system == f"lightkern {report['device']}" else "silver" for system in systems]
        axes.bar_label(axes.barh(systems, seconds, color=colours), list(map(_duration, seconds)), padding=3)
        axes.set(xlim=(0, 1.25 * seconds[-1]), ylim=(most - 0.5, -0.5), xticks=[])
        axes.set_title(heading, loc="left", size=10, weight="bold", **PLAIN)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path)
