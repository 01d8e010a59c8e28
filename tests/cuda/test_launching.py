from pathlib import Path

import numpy as np
import pytest

from lightkern_kernels.cuda import launching, tuning
from lightkern_kernels.cuda.launching import Source, carve, workspace_bytes

FAULTS = Source(Path(__file__).with_name("faults.cu"))


def test_numbers_become_the_declared_types(gpu):
    x = gpu.zeros((3,))
    with gpu.current():
        FAULTS.launch("write_at", 1, x, 1, 7, threads=1)
        FAULTS.launch("write_at", 1, x, np.int64(2), np.float64(0.5), threads=1)
        with pytest.raises(OverflowError):
            FAULTS.launch("write_at", 1, x, 2**32, 1, threads=1)
        with pytest.raises(ValueError, match="shorter"):
            FAULTS.launch("write_at", 1, x, 0, threads=1)
    assert gpu.download(x).tolist() == [0, 7, 0.5]


def test_empty_grid_runs_nothing(gpu):
    x = gpu.zeros((1,))
    with gpu.current():
        FAULTS.launch("write_at", 0, x, 0, 1, threads=1)
    assert gpu.download(x) == 0


def test_large_shared_memory_is_asked_for(gpu):
    x = gpu.upload(np.arange(32, dtype=np.float32))
    with gpu.current():
        FAULTS.launch("reverse_in_warp", 1, x, True, threads=32, shared_bytes=60 << 10)
    assert gpu.download(x)[0] == 31


def test_edit_to_a_header_changes_the_code_that_cupy_caches_by(tmp_path, monkeypatch):
    monkeypatch.setattr(launching, "FOLDER", tmp_path)
    (tmp_path / "main.cu").write_text('#include "outer.cuh"\n#include "inner.cuh"\n')
    (tmp_path / "outer.cuh").write_text('#pragma once\n#include "inner.cuh"\n')
    for text in ("int first;", "int second;"):
        (tmp_path / "inner.cuh").write_text(text)
        assert Source("main.cu").code.count(text) == 1


@pytest.mark.parametrize("start", [0, 1, 127])
def test_workspace_parts_are_aligned_and_apart(host, start):
    sizes = 5, 0, 300, 128
    workspace = host.workspace(start + workspace_bytes(*sizes))[start:]
    parts = carve(workspace, *sizes)
    assert tuple(part.size for part in parts) == sizes
    spans = [(part.data.ptr, part.data.ptr + part.size) for part in parts if part.size]
    assert all(begin % 16 == 0 for begin, _ in spans)
    assert np.all(np.diff(np.ravel(spans)) >= 0)
    with pytest.raises(ValueError, match="too small"):
        carve(workspace[1:], *sizes)


@pytest.mark.parametrize("choice", [{"peice": 512}, {"piece": 7}])
def test_unknown_choice_changes_nothing(choice):
    before = dict(tuning.chosen)
    with pytest.raises(ValueError, match="piece"):
        tuning.choose(short_row=8, **choice)
    assert tuning.chosen == before
