"""Describe the machine, and check every kernel against the reference with the project's own tests."""

import collections
import contextlib
import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lightkern as lk
from benchmarks.measuring import cores
from benchmarks.report.rows import CHECK, Log, Skip, lacks_package
from benchmarks.report.settings import ROOT, Settings
from lightkern import doctor
from lightkern.device import Device
from lightkern_kernels.encoder_interface import Backend
from lightkern_kernels.lookup import FILE_OF_KERNEL

PACKAGES = [*doctor.PACKAGES, "torch", "triton", "scikit-learn", "fasttext"]
TESTS = ["tests/kernels", "tests/cuda/test_variants.py"]


def kernels_of(device: Device) -> set[str]:
    """Those that it has and that are launched."""
    names = (name for name, file in FILE_OF_KERNEL.items() if file != "int8" or device.kernels.prefers_int8())
    return {name for name in names if not (getattr(Backend, name).__doc__ or "").startswith("Not a launch")}


def machine(settings: Settings, log: Log) -> None:
    with log.row("machine") as row:
        device: Any = lk.get_device(settings.device)
        versions = {"lightkern": lk.__version__, "Python": platform.python_version()}
        for name in PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        card = getattr(device, "card_name", None)
        row["machine"] = {"card": card, "processor": platform.machine(), "cores": cores(), "versions": versions}


@contextlib.contextmanager
def watching(device: Device, hear: Callable[[Any, tuple[Any, ...]], object]) -> Iterator[None]:
    """Pass each kernel that is launched, and its arguments, to `hear`."""
    launch = device.launch

    def spy(kernel: Callable[..., None], *arguments: Any) -> None:
        launch(kernel, *arguments)
        hear(kernel, arguments)

    vars(device)["launch"] = spy
    try:
        yield
    finally:
        del vars(device)["launch"]


def kernel_name(device: Device, kernel: Any) -> str | None:
    """A backend keeps each kernel that has been looked up as an attribute."""
    return next((name for name, known in vars(device.kernels).items() if known is kernel), None)


class _Tally:
    """A pytest plugin that keeps the tests of one device, and their outcomes by file."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.passed: collections.Counter[str] = collections.Counter()
        self.failed: dict[str, list[str]] = collections.defaultdict(list)
        self.skipped: dict[str, str] = {}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        def devices(item: Any) -> list[Any]:
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            return [parameters.get(fixture) for fixture in ("device", "compiled_device", "gpu")]

        items[:] = [item for item in items if self.device in devices(item)]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.passed:
            self.passed[report.fspath] += 1

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if lacks_package(error := call.excinfo.value):
            self.skipped[report.fspath] = str(error)
        else:
            self.failed[report.fspath].append(report.nodeid.rpartition("::")[2])


def checks(settings: Settings, log: Log, tests: list[str] = TESTS) -> None:
    device = lk.get_device(settings.device)
    with log.row(CHECK, "four replayed steps", settings.system) as row:
        gap = np.abs(doctor.trial(device) - doctor.trial(lk.get_device("numpy"))).max()
        if not gap < doctor.TOLERANCE:
            raise AssertionError(f"{gap:.0e} from the reference")
        row["note"] = f"at most {gap:.0e} from the reference"

    import pytest

    tally, launched = _Tally(settings.device), set()
    paths = [str(ROOT / path) for path in tests if device.backend == "cuda" or "cuda" not in path]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors", "-m", "not slow"]
    with watching(device, lambda kernel, _: launched.add(kernel)):
        status = pytest.main([*options, f"--rootdir={ROOT}", *paths], [tally])
    for file in sorted({*tally.passed, *tally.failed, *tally.skipped}):
        with log.row(CHECK, file, settings.system) as row:
            if failed := tally.failed.get(file):
                raise AssertionError(f"{len(failed)} failed and {tally.passed[file]} passed; the first is {failed[0]}")
            if file in tally.skipped:
                raise Skip(f"{tally.passed[file]} passed, but {tally.skipped[file]}")
            row["note"] = f"{tally.passed[file]} passed"
    with log.row(CHECK, "every kernel was reached", settings.system) as row:
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise RuntimeError(f"pytest ended with {status!r}")
        if missed := kernels_of(device) - {kernel_name(device, kernel) for kernel in launched}:
            raise (Skip if tally.skipped else AssertionError)(f"no test ran {', '.join(sorted(missed))}")
        row["note"] = f"{len(kernels_of(device))} kernels"
