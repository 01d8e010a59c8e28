"""Run each part in a process of its own, so that a crash, a hang or a broken CUDA context ends only that part."""

import contextlib
import dataclasses
import importlib
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.report.rows import FAILED, Log, Row, verdict
from benchmarks.report.settings import ROOT, Settings


class Part(NamedTuple):
    function: str  # "module:name"; it takes the settings and a log
    options: dict[str, Any] = {}
    gpu_only: bool = False  # left out of a report on the CPU
    on_cpu: bool = False  # runs on the CPU, as a peer of the GPU


def _part(function: str, gpu_only: bool = False, on_cpu: bool = False, **options: Any) -> Part:
    return Part(f"benchmarks.report.{function}", options, gpu_only or on_cpu, on_cpu)


MACHINE = _part("checks:machine")
# What the goals need comes first, in case the report is cut short.
PARTS = {
    "checks": _part("checks:checks"),
    "kernels": _part("kernels:lightkern"),
    "kernels-torch": _part("kernels:pytorch"),
    "kernels-compiled": _part("kernels:pytorch", compiled=True),
    "encoder": _part("encoder:lightkern"),
    "encoder-torch": _part("encoder:pytorch"),
    "encoder-compiled": _part("encoder:pytorch", compiled=True),
    "profile": _part("steps:profile"),
    "kernels-arrays": _part("kernels:arrays"),
    "kernels-numba": _part("kernels:numba_cuda", gpu_only=True),
    "sentiment": _part("bag_models:sentiment"),
    "sentiment-torch": _part("bag_models:sentiment_in_pytorch"),
    "classifier": _part("bag_models:default_classifier"),
    "kernels-cpu": _part("kernels:lightkern", on_cpu=True, brief=True),
    "sentiment-cpu": _part("bag_models:sentiment", on_cpu=True),
    "classifier-cpu": _part("bag_models:default_classifier", on_cpu=True),
    "classifier-svm": _part("bag_models:default_classifier", peer="svm"),
    "classifier-fasttext": _part("bag_models:default_classifier", peer="fasttext"),
    "sweep": _part("sweep:sweep"),
}


def run_part(name: str, part: Part, settings: Settings, log_file: Path, limit: float) -> list[Row]:
    """The rows that it finished, and one more if it did not end well."""
    job, rows_file = settings.scratch / f"{name}.job", settings.scratch / f"{name}.rows"
    job.write_bytes(
        pickle.dumps((name, part, dataclasses.replace(settings, device="cpu") if part.on_cpu else settings))
    )
    rows_file.touch()
    paths = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    # -P keeps the working folder off the path, where benchmarks/datasets.py could hide another package.
    command = [sys.executable, "-P", "-u", "-X", "faulthandler", "-m", __name__, str(job), str(rows_file)]
    with open(log_file, "wb") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, env=os.environ | environment, start_new_session=True, **streams)
    try:
        status = process.wait(limit)
        trouble = status and (f"ended with status {status}" if status > 0 else f"died: {signal.strsignal(-status)}")
    except subprocess.TimeoutExpired:
        trouble = f"was stopped after {limit:g} s"
    finally:
        with contextlib.suppress(ProcessLookupError):  # with the workers of torch.compile, if it left any
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process can be stuck in the driver
            process.wait(10)
    rows = [json.loads(line) for line in rows_file.read_text("utf-8").split("\n")[:-1]]
    if trouble:
        rows.append(_about(name) | {"status": FAILED, "reason": f"its process {trouble}"})
    return [{"part": name, **row} for row in rows]


def _about(name: str) -> Row:
    return {"work": name, "case": "", "system": ""}


def _work(job: Path, rows_file: Path) -> None:
    name, part, settings = pickle.loads(job.read_bytes())
    with open(rows_file, "w", encoding="utf-8") as file:
        log = Log(lambda row: print(json.dumps(row), file=file, flush=True))
        try:
            module, function = part.function.split(":")
            getattr(importlib.import_module(module), function)(settings, log, **part.options)
        except Exception as error:
            log.keep(_about(name) | verdict(error))


if __name__ == "__main__":
    _work(*map(Path, sys.argv[1:]))
