"""What every benchmark needs: clocks, scores, fresh processes, and a file for its figures."""

import argparse
import importlib.metadata
import json
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

PACKAGES = {"numpy", "numba", "scikit-learn", "fasttext", "pandas", "torch", "transformers", "onnxruntime", "mpi4py"}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object], first: float, enough: float = 1.0) -> float:
    """The median of the `first` time and up to 14 more, which stop once they have taken `enough` seconds."""
    times = [first]
    while len(times) < 15 and sum(times) < enough:
        times.append(timed(work))
    return statistics.median(times)


def peak_megabytes() -> float:
    """Of resident memory. A child starts with its parent's, so a parent leaves all large work to others."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def accuracy(predicted: Any, labels: list[Any]) -> float:
    return float(np.mean(np.asarray(predicted, object) == np.asarray(labels, object)))


def macro_f1(true: list[list[str]], predicted: list[list[str]]) -> float:
    labels = sorted({label for row in true for label in row})
    a, b = (np.array([[label in row for label in labels] for row in rows]) for rows in (true, predicted))
    return float(np.mean(2 * (a & b).sum(0) / (a.sum(0) + b.sum(0))))


def command_line(description: str | None) -> argparse.ArgumentParser:
    """With the flags that every benchmark takes."""

    def folder(name: str) -> Path:
        if not Path(name).is_dir():
            raise argparse.ArgumentTypeError(f"{name} is not a folder")
        return Path(name).resolve()

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=folder, required=True, help="a folder laid out as datasets.py describes")
    parser.add_argument("--json", type=Path, help="where to write the figures; those that this run leaves out are kept")
    return parser


class Results(dict[str, Any]):
    """Figures that are written to `path` as each is set, so that a long run can be made in parts."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(json.loads(path.read_text())["results"] if path and path.exists() else {})
        self.path = path

    def __setitem__(self, name: str, figures: Any) -> None:
        super().__setitem__(name, json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.5g}")))
        if self.path:
            versions = {x.name: x.version for x in importlib.metadata.distributions() if x.name in PACKAGES}
            machine = {"machine": platform.machine(), "cores": cores(), "python": platform.python_version()}
            report = {"environment": machine | dict(sorted(versions.items())), "results": self}
            self.path.write_text(json.dumps(report, indent=1) + "\n")
