"""Check every kernel, train both examples and the default classifier, and time them beside their peers.

Writes report.json, report.md, report.png and logs/. The exit status is 1 if anything failed; a skip is no failure.
"""

import argparse
import collections
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.report import chart, page
from benchmarks.report.comparing import add_ratios, goals, select
from benchmarks.report.rows import FAILED, OK, SKIPPED, Log, Row
from benchmarks.report.running import MACHINE, PARTS, run_part
from benchmarks.report.settings import FULL, FULL_ON_CPU, QUICK, Settings

LIMITS = {"cuda": 300, "cpu": 3600}  # seconds for one part


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda", help="default: cuda")
    add("--quick", action="store_true", help="the same checks, but small inputs and no torch.compile")
    add("--data", type=Path, metavar="DIR", help="laid out as datasets.py describes (default: the bundled sample)")
    add("--out", type=Path, default=Path("out", "gpu-report"), metavar="DIR", help="default: %(default)s")
    add("--model", help="an encoder's folder or cached name (default: DistilBERT if cached, else random weights)")
    add("--sweep", action="store_true", help="also time each value in the CUDA tuning table")
    add("--parts", nargs="+", choices=PARTS, metavar="PART", help=f"run only these, of: {', '.join(PARTS)}")
    add("--limit", type=float, metavar="SECONDS", help="stop a part after this long (default: 300, or 3600 on the CPU)")
    options = parser.parse_args(arguments)
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a folder")
    if options.limit is not None and not 0 < options.limit < 1e6:
        parser.error("--limit must be between 0 and 1,000,000 seconds")
    usual = [
        name for name, part in PARTS.items() if name != "sweep" and (options.device == "cuda" or not part.gpu_only)
    ]
    options.parts = list(dict.fromkeys([*(options.parts or usual), *["sweep"] * options.sweep]))
    return options


def write(report: dict[str, Any], rows: list[Row], out: Path) -> None:
    report["rows"] = add_ratios(rows, report["device"])
    report["goals"] = goals(report["rows"], report["device"], report["device"] == "cuda" and not report["quick"])
    (out / "report.json").write_text(json.dumps(report, indent=1) + "\n", "utf-8")
    (out / "report.md").write_text(page.markdown(report), "utf-8")


def run(options: argparse.Namespace, scratch: Path) -> int:
    scale = QUICK if options.quick else FULL if options.device == "cuda" else FULL_ON_CPU
    settings = Settings(options.device, scale, options.data, options.model, scratch)
    out, limit = options.out, options.limit or LIMITS[options.device]
    (out / "logs").mkdir(parents=True, exist_ok=True)
    machine = run_part("machine", MACHINE, settings, out / "logs" / "machine.log", LIMITS["cuda"])[-1]
    if machine["status"] != OK:
        sys.exit(f"gpu_report.py: {machine['reason'].removeprefix('DeviceError: ')}")
    (out / "report.png").unlink(missing_ok=True)  # an earlier report's

    rows: list[Row] = []
    report = {"device": options.device, "quick": options.quick, "machine": machine["machine"], "part_seconds": {}}
    for name in options.parts:
        print(f"{name:20}", end="", flush=True)
        start = time.perf_counter()
        rows += (new := run_part(name, PARTS[name], settings, out / "logs" / f"{name}.log", limit))
        report["part_seconds"][name] = seconds = round(time.perf_counter() - start, 1)
        counts = collections.Counter(row["status"] for row in new)
        print(f"{seconds:6.1f} s  {', '.join(f'{counts[s]} {s}' for s in (OK, SKIPPED, FAILED) if counts[s])}")
        write(report, rows, out)  # so that a report that is cut short keeps what it has
    with Log(lambda row: rows.append({"part": "chart", **row}), quiet=True).row("chart"):
        chart.draw(report, out / "report.png")
    write(report, rows, out)
    print(f"\n{page.join(page.summary(report))}\n\nThe report and each part's log are in {out}")
    return 1 if select(rows, status=FAILED) else 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    try:
        with tempfile.TemporaryDirectory(prefix="lightkern-report-") as scratch:
            return run(options, Path(scratch))
    except OSError as error:
        sys.exit(f"gpu_report.py: {error}")
    except KeyboardInterrupt:
        print(f"\ngpu_report.py: interrupted; the finished parts are in {options.out}", file=sys.stderr)
        return 130
