"""Real MPI processes, started by the `mpiexec` that the extra `test` installs."""

import os
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

from lightkern import checkpoint, corpus
from tests.core import run_python
from tests.encoders.tiny import write_model
from tests.scaling.ranks_script import CASES, fit_case
from tests.scaling.test_streaming import write_csv
from tests.topics import make_texts

pytestmark = pytest.mark.skipif(os.name != "posix", reason="there is no MPI wheel for this system")
SCRIPT = "tests.scaling.ranks_script"


def mpiexec(*arguments, ranks=2, succeeds=True):
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, "-m", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MPIEXEC_TIMEOUT": "280"}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    ("ranks", "device", "names"),
    [
        (2, "cpu", list(CASES)),
        pytest.param(3, "cpu", ["bag with a head", "mean of tokens"], marks=pytest.mark.slow),
        pytest.param(2, "cuda-on-host", ["one text a batch", "mean of tokens"], marks=pytest.mark.slow),
    ],
)
def test_several_ranks_give_the_model_that_one_gives(tmp_path, monkeypatch, ranks, device, names):
    monkeypatch.setattr(corpus, "BLOCK_SIZE", 40_000)
    write_model(tmp_path / "bert")
    write_model(tmp_path / "sentences", sentences=True)
    expected = {name: fit_case(name, tmp_path, device) for name in names}
    mpiexec(SCRIPT, "fit_cases", tmp_path, device, *names, ranks=ranks)
    for name in names:
        first, *others = (np.load(tmp_path / f"rank{rank}.npz")[name] for rank in range(ranks))
        np.testing.assert_allclose(first, expected[name], atol=2e-5, err_msg=name)
        for other in others:
            np.testing.assert_array_equal(other, first, err_msg=name)


def test_in_a_script_only_rank_0_writes_and_ranks_must_agree(tmp_path):
    assert mpiexec(SCRIPT, "behave", tmp_path).stdout.splitlines() == ["epoch 1", "epoch 2"]
    assert checkpoint.exists(tmp_path / "by rank 0")
    assert all("different data or settings" in (tmp_path / f"error{rank}").read_text() for rank in (0, 1))


@pytest.mark.parametrize("how", ["killed", pytest.param("error", marks=pytest.mark.slow)])
def test_a_failed_rank_ends_the_job_which_resumes_to_the_same_model(tmp_path, how):
    command = ["train", write_csv(tmp_path / "data.csv", *make_texts(400, 12)), "--checkpoint-seconds", 0, "--out"]
    whole = mpiexec("lightkern", *command, tmp_path / "whole")
    assert (whole.stdout.count("Read 400 rows"), whole.stdout.count("Saved the model"), whole.stderr) == (1, 1, "")
    failed = mpiexec(SCRIPT, "fail", tmp_path, how, *command, tmp_path / "resumed", succeeds=False)
    assert how == "killed" or "rank 1 ends the job: RuntimeError: the card fell off" in failed.stderr
    assert not checkpoint.exists(tmp_path / "resumed")
    assert len(checkpoint.load(tmp_path / "resumed", name="training")[0]["history"]) in (1, 2)
    mpiexec("lightkern", *command, tmp_path / "resumed", "--resume")
    assert sorted(os.listdir(tmp_path / "resumed")) == sorted(os.listdir(tmp_path / "whole"))  # they hold checksums


def test_an_error_of_every_rank_is_printed_once(tmp_path):
    done = mpiexec("lightkern", "train", tmp_path / "none.csv", "--out", tmp_path, succeeds=False)
    [line] = done.stderr.splitlines()
    assert "none.csv: No such file" in line


def test_without_a_launcher_neither_mpi_nor_dask_is_imported():
    script = "import sys, lightkern; lightkern.TextClassifier().fit(['a', 'b'], [0, 1]).predict(['a'])"
    assert run_python(f"{script}; print({{'mpi4py', 'dask', 'distributed'}} & set(sys.modules))") == "set()"
