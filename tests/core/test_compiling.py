"""The disk cache of compiled code, across processes."""

import pytest

from tests.core import run_python

HELPERS = """
from lightkern_kernels.cpu.compiling import helper

@helper
def number():
    return 1
"""
KERNELS = """
from lightkern_kernels.cpu.compiling import jit
from lightkern_kernels.cpu.launching import kernel
from lightkern_probe.helpers import number

@jit
def function():
    return number()

@jit
def half(x):
    return x / 2

@kernel()
def fill(part, out):
    out[0] = number()
"""
CALL_FUNCTION = "from lightkern_probe.kernels import *; print(function(), len(function.stats.cache_hits))"
CALL_KERNEL = "; import numpy; out = numpy.zeros(1, int); fill(out); print(out[0])"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "lightkern_probe"
    folder.mkdir()
    for name, source in {"__init__": "", "helpers": HELPERS, "kernels": KERNELS}.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def test_the_cache_is_used_until_a_helper_in_another_file_is_edited(package):
    def value_hits_value():
        return run_python(CALL_FUNCTION + CALL_KERNEL, package.parent).split()

    assert value_hits_value() == ["1", "0", "1"]
    assert value_hits_value() == ["1", "1", "1"]
    (package / "helpers.py").write_text(HELPERS.replace("return 1", "return 22"))
    assert value_hits_value() == ["22", "0", "22"]


def test_a_long_wait_is_explained_once_and_only_while_compiling(package):
    code = (
        "import logging, sys; logging.basicConfig(stream=sys.stdout); import lightkern_kernels.cpu.compiling as c; "
        "c.SECONDS_BEFORE_NOTICE = 0; from lightkern_probe.kernels import *; function(); half(1)"
    )
    assert run_python(code, package.parent).count("is compiling kernels") == 1
    assert run_python(code, package.parent) == ""


def test_it_works_where_no_folder_is_writable(package):
    blocked = package / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even root
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked / "below")
    assert run_python(CALL_FUNCTION, package.parent, **nowhere) == "1 0"
    assert not list(package.parent.rglob("*.nbi"))


@pytest.mark.slow
def test_it_works_with_a_cache_that_was_cut_short(package):
    cache = package.parent / "cache"
    run_python(CALL_FUNCTION, package.parent, NUMBA_CACHE_DIR=cache)
    for pattern in ("*.nbc", "*.nbi"):
        (path,) = cache.rglob(pattern)
        path.write_bytes(path.read_bytes()[:40])
        assert run_python(CALL_FUNCTION, package.parent, NUMBA_CACHE_DIR=cache) == "1 0"
    assert run_python(CALL_FUNCTION, package.parent, NUMBA_CACHE_DIR=cache) == "1 1"


def test_code_that_was_filed_under_other_argument_types_is_not_run(package):
    """Two processes that compile at the same time can give their files the same number."""
    cache = package.parent / "cache"
    code = "from lightkern_probe.kernels import half; print(half(3), half(2.5))"
    run_python(code, package.parent, NUMBA_CACHE_DIR=cache)
    for_integers, for_reals = sorted(cache.rglob("*.nbc"))
    for_reals.write_bytes(for_integers.read_bytes())
    assert run_python(code, package.parent, NUMBA_CACHE_DIR=cache) == "1.5 1.25"
