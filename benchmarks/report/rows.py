"""A report is a list of rows. Each is one measurement, and records its own failure or skip."""

import contextlib
import importlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from lightkern.text.display import printable
from lightkern_kernels.cuda import tuning

Row = dict[str, Any]
OK, SKIPPED, FAILED = "ok", "skipped", "failed"

# A row's "work"
CHECK, REPEATS, COPY, PRODUCT = "check", "repeated scatter", "copy", "matrix product"
KERNEL_WORKS = "gather", "scatter", "bce", "step"
SENTIMENT, CLASSIFIER = "sentiment example", "classifier"
FINETUNING, TRAINING, EPOCH = "SST-5 example", "encoder training", "encoder epoch"
TRAINING_WORKS = SENTIMENT, CLASSIFIER, FINETUNING, TRAINING, EPOCH
IN_STEP, SWEEP = "kernel in a step", "sweep"
DEFAULTS = "defaults"  # the sweep's first variant

OUR_PACKAGES = ("lightkern", "lightkern_kernels", "benchmarks", "tests")


class Skip(Exception):
    """This machine lacks what a measurement needs."""


def lacks_package(error: BaseException | None) -> bool:
    """A module of ours that is not found is a fault, and no reason to skip."""
    if isinstance(error, ModuleNotFoundError):
        return (error.name or "").partition(".")[0] not in OUR_PACKAGES
    return isinstance(error, ImportError) and lacks_package(error.__cause__)


def verdict(error: Exception) -> Row:
    if isinstance(error, Skip) or lacks_package(error):
        return {"status": SKIPPED, "reason": printable(str(error), 300)}
    traceback.print_exception(error)
    return {"status": FAILED, "reason": printable(f"{type(error).__name__}: {error}", 1000)}


class Log:
    """Hands each finished row to `keep`."""

    def __init__(self, keep: Callable[[Row], object], quiet: bool = False) -> None:
        self.keep, self.quiet = keep, quiet

    @contextlib.contextmanager
    def row(self, work: str, case: str = "", system: str = "", **details: Any) -> Iterator[Row]:
        """The block fills in the row. An error ends only the block."""
        row = {"work": work, "case": case, "system": system, **details}
        if not self.quiet:  # so that a part's log shows where it died
            print(f"--- {', '.join(filter(None, row.values()))}", flush=True)
        try:
            yield row
        except Exception as error:
            self.keep(row | verdict(error))
        else:
            self.keep(row | {"status": OK})


@contextlib.contextmanager
def numba_cuda_loss() -> Iterator[None]:
    """Choose the Numba-CUDA kernel for binary cross-entropy, or skip."""
    try:
        importlib.import_module("numba_cuda")
        usable = importlib.import_module("numba.cuda").is_available()
    except Exception as error:  # on NumPy 2.5 it is no ImportError
        raise Skip(f"numba-cuda does not load: {error}") from error
    if not usable:
        raise Skip("numba-cuda finds no GPU")
    with tuning.trying(bce="numba"):
        yield
