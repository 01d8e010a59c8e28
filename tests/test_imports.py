"""Imports point one way, also those inside functions."""

import ast
from pathlib import Path

import pytest

from tests.core import run_python

ROOT = Path(__file__).parents[1]

# From the bottom up. A module may import from its own line and from those before it. A package stands for all that is
# in it, but for what is listed by itself.
KERNEL_LAYERS = ["interface encoder_interface formulas lookup", "reference", "cpu", "cuda"]
LIBRARY_LAYERS = [
    "extras progress cache checkpoint",
    "text",
    "device cuda_device",  # `get_device` opens a GPU at first use
    "ranks mpi",  # `together` joins the other ranks at first use
    "sparse random pool",
    "autograd",
    "ops gradcheck",
    "nn",
    "optim recording",
    "replay exchange",
    "models",
    "calibration examples inputs resuming settings",
    "sources",
    "corpus",
    "stepping fitted",
    "training",
    "fitting distilling mislabelled portions",
    "explanation",
    "explaining",
    "report plots",  # `plots` needs `Report` only as a type
    "evaluation",
    "classifier",
    "bulk",
    "__init__",
    "doctor",
    "cli",
    "__main__",
]
LAYERS = [
    *([f"lightkern_kernels.{name}" for name in line.split()] for line in ["__init__", *KERNEL_LAYERS]),
    *([f"lightkern.{name}" for name in line.split()] for line in LIBRARY_LAYERS),
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
PEERS = {"torch", "transformers", "fasttext"}

SOURCES = {
    ".".join(path.relative_to(base).with_suffix("").parts): path
    for base, package in [(ROOT, "lightkern"), (ROOT / "kernels", "lightkern_kernels")]
    for path in sorted((base / package).rglob("*.py"))
}


def height(module):
    """None for a module that is not in the table."""
    listed = [name for name in HEIGHTS if f"{module}.".startswith(f"{name}.")]
    return HEIGHTS[max(listed, key=len)] if listed else None


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def faults(module, source):
    if height(module) is None:
        return [f"add {module} to the table of layers"]
    found = []
    for name in imports(source):
        package = name.split(".")[0]
        if package in ("lightkern", "lightkern_kernels"):
            needed = height(name) or HEIGHTS[f"{package}.__init__"]  # a public name, such as `lightkern.tensor`
            wrong = needed > height(module)
        else:
            wrong = package in PEERS or not package
        if wrong:
            found.append(f"{module} imports {name}")
    return found


def test_imports_point_one_way_and_never_to_a_peer():
    assert [fault for module, path in SOURCES.items() for fault in faults(module, path.read_bytes())] == []


def test_the_table_lists_only_what_exists():
    assert [name for name in HEIGHTS if name not in SOURCES and f"{name}.__init__" not in SOURCES] == []


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("lightkern.ops.new", "def f():\n    from lightkern.nn import Module"),
        ("lightkern.autograd", "from lightkern import optim"),
        ("lightkern.device", "import lightkern"),
        ("lightkern_kernels.cuda.new", "from lightkern.extras import require"),
        ("lightkern.cli.train", "import torch.nn"),
        ("lightkern.nn.layers", "from ..optim import SGD"),
        ("lightkern.unlisted", "from lightkern.classifier import load"),
    ],
)
def test_the_check_can_fail(module, source):
    assert len(faults(module, source)) == 1


def test_the_examples_import_no_peer():
    names = {name.split(".")[0] for path in ROOT.glob("examples/**/*.py") for name in imports(path.read_bytes())}
    assert "lightkern" in names and not names & PEERS


def test_importing_lightkern_loads_nothing_heavy():
    assert run_python("import sys, lightkern; print({'numpy', 'numba', 'cupy'} & set(sys.modules))") == "set()"
