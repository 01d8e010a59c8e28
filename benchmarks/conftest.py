"""Ends `pytest benchmarks/` on a table of ratios, and of bytes a second against this machine's copy rate."""

import pytest


def place(row):
    return "cuda" if "cuda" in row["who"] else "cpu"


def pytest_collection_modifyitems(items):
    """A machine's speed drifts, so the figures that are compared are taken one after another."""
    items.sort(key=lambda item: [item.callspec.params.get(name, "") for name in ("work", "size")])


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    yield  # after pytest-benchmark's own tables
    timed = [run for run in config._benchmarksession.benchmarks if run.stats.data]
    rows = sorted(
        ({**run.extra_info, "seconds": run.stats.median} for run in timed), key=lambda r: (r["work"], r["size"])
    )
    copy_rates = {place(row): row["bytes"] / row["seconds"] for row in rows if row["work"] == "copy"}
    terminalreporter.section("medians")
    terminalreporter.line("| Work | Size | Who | µs | Against PyTorch's best | GB/s | Of the copy rate |")
    terminalreporter.line("|---|---|---|--:|--:|--:|--:|")
    for row in rows:
        peers = [
            peer["seconds"]
            for peer in rows
            if (peer["work"], peer["size"], peer["who"]) == (row["work"], row["size"], f"PyTorch {place(row)}")
        ]
        rate, limit = row["bytes"] and row["bytes"] / row["seconds"], copy_rates.get(place(row))
        cells = [
            row["work"],
            row["size"],
            f"{row['who']}, {row['variant']}".rstrip(", "),
            f"{row['seconds'] * 1e6:,.1f}",
            f"{min(peers) / row['seconds']:.2f}x" if peers else "",
            f"{rate / 1e9:.1f}" if rate else "",
            f"{rate / limit:.0%}" if rate and limit else "",
        ]
        terminalreporter.line(f"| {' | '.join(cells)} |")
