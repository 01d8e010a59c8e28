"""The report's handling of failures and skips, its arithmetic, and its CUDA path on the host runner."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import lightkern as lk
from benchmarks import array_work, own_work
from benchmarks.report import bag_models, checks, command, encoder, kernels, page, running, steps, sweep
from benchmarks.report.comparing import add_ratios, goals, select
from benchmarks.report.rows import Log, Skip
from benchmarks.report.settings import QUICK, ROOT, Settings
from benchmarks.report.stopwatch import Stopwatch
from benchmarks.shapes import Size, batches, least_bytes
from benchmarks.variants import OWN, Mode
from lightkern.extras import require
from lightkern_kernels.cuda import tuning
from lightkern_kernels.encoder_interface import Weights
from tests import cuda_on_host

SMALL = Size(rows=60, batch=2, mean_tokens=5, logits=9, batch_count=1)
TINY = dataclasses.replace(
    QUICK,
    example=SMALL,
    middling=SMALL,
    large=dataclasses.replace(SMALL, rows=300, batch=3),
    megabytes=1,
    product_side=16,
    encoder={"vocab_size": 50, "dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16},
)

# Parts, each of which runs in a process of its own


def sound(settings, log):
    with log.row("gather", "a | <b>", settings.system, variant="fused") as row:
        row.update(seconds=1e-3)


def skipping(settings, log):
    with log.row("data"):
        settings.data_folder("uci")
    with log.row("extra"):
        require("a_package_that_is_not_there", "none", "this test")
    raise Skip("no more")


def raising(settings, log):
    with log.row("our own module"):
        import lightkern.not_there  # noqa: F401
    sound(settings, log)
    raise RuntimeError("between rows")


def dying(settings, log):
    sound(settings, log)
    os.kill(os.getpid(), signal.SIGKILL)


def hanging(settings, log):
    time.sleep(600)


def checking_a_wrong_kernel(settings, log):
    lk.get_device("cpu").kernels.tanh_forward = lambda out, x: np.copyto(out, x)
    checks.checks(settings, log, ["tests/kernels/test_pooling.py", "tests/kernels/test_random.py"])


def checking_on_the_host_runner(settings, log):
    cuda_on_host.device()
    checks.checks(dataclasses.replace(settings, device=cuda_on_host.NAME), log, ["tests/kernels"])


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs the command on these functions. Gives its status, and each row's part and status."""

    def run(*functions, options=()):
        parts = {each.__name__: running.Part(f"tests.test_gpu_report:{each.__name__}") for each in functions}
        monkeypatch.setattr(command, "PARTS", parts)
        status = command.main(["--device", "cpu", "--quick", "--out", str(tmp_path), *options])
        return status, json.loads((tmp_path / "report.json").read_bytes())["rows"]

    return run


def statuses(rows, part):
    return [row["status"] for row in rows if row["part"] == part]


def test_a_failure_gives_status_1_and_the_rest_goes_on(report, tmp_path):
    status, rows = report(dying, raising, sound)
    assert status == 1
    assert statuses(rows, "dying") == ["ok", "failed"] and "Killed" in rows[1]["reason"]
    assert statuses(rows, "raising") == ["failed", "ok", "failed"]
    assert statuses(rows, "sound") == statuses(rows, "chart") == ["ok"]
    assert "between rows" in (tmp_path / "logs" / "raising.log").read_text()
    assert r"| gather | a \| \<b> | lightkern cpu, fused | 1,000.0 |" in (tmp_path / "report.md").read_text("utf-8")
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


def test_a_skip_is_no_failure(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    status, rows = report(skipping)
    assert (status, statuses(rows, "skipping"), statuses(rows, "chart")) == (0, ["skipped"] * 3, ["skipped"])


def test_a_part_that_hangs_is_stopped(report):
    status, rows = report(hanging, options=["--limit", "0.5"])
    assert (status, rows[0]["reason"]) == (1, "its process was stopped after 0.5 s")


def test_the_kernel_check_fails_on_a_wrong_kernel_and_on_one_that_no_test_ran(report):
    status, rows = report(checking_a_wrong_kernel)
    failures = {row["case"]: row["reason"] for row in select(rows, status="failed")}
    assert status == 1 and select(rows, case="tests/kernels/test_random.py")
    assert failures.keys() == {"tests/kernels/test_pooling.py", "every kernel was reached"}
    assert "test_tanh[cpu]" in failures["tests/kernels/test_pooling.py"]
    missed = failures["every kernel was reached"]
    assert "matmul" in missed and "pool_" not in missed


@pytest.mark.slow
def test_the_kernel_check_reaches_every_cuda_kernel(report):
    cuda_on_host.require_tools()
    status, rows = report(checking_on_the_host_runner)
    assert status == 0 and select(rows, case="every kernel was reached", system="lightkern cuda-on-host")


def run_script(folder, *arguments, **environment):
    script = [sys.executable, ROOT / "benchmarks" / "gpu_report.py", *arguments]
    return subprocess.run(script, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_the_script_trains_on_the_data_that_it_is_given(tmp_path):
    (folder := tmp_path / "data" / "banking77").mkdir(parents=True)
    for name in ("train", "test"):
        (folder / f"{name}.csv").write_text("text,label\n" + "lost my card,lost\nwhat is the fee,fee\n" * 20)
    done = run_script(tmp_path, "--device=cpu", "--quick", "--data=data", "--out=out", "--parts=classifier", "--sweep")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads((tmp_path / "out" / "report.json").read_bytes())["rows"]
    assert select(rows, case="banking77")[0]["accuracy"] == 1
    assert select(rows, case="imdb", status="skipped") and statuses(rows, "sweep") == ["skipped"]


def test_without_a_gpu_it_says_so_in_one_line(tmp_path):
    done = run_script(tmp_path, "--device=cuda", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "cannot use cuda:0" in done.stderr


# What is timed, and what is made of it


@pytest.mark.parametrize("work", ["gather", "scatter", "bce"])
def test_every_variant_and_the_array_peer_compute_the_same(device, work):
    peer = getattr(array_work, work)(lk.get_device("numpy"), SMALL)
    peer()  # lightkern's variants run once as they are set up
    expected = peer()
    for options in OWN[work].values():
        result = getattr(own_work, work)(device, SMALL, **options)()
        np.testing.assert_allclose(device.download(result), expected, atol=1e-6)


def test_uniform_ids_make_the_gather_read_every_row_from_memory():
    size = Size(rows=5000, batch=64, mean_tokens=48, logits=1, skewed=False, batch_count=1)
    tokens = batches(size)[0].mask.sum()
    assert least_bytes("gather", size) == tokens * (512 + 4) + 64 * 512


def test_the_cost_of_a_launch():
    x, out, matrix, flat = (np.zeros(shape, np.float32) for shape in [(5, 3), (5, 7), (7, 3), 10])
    product = {"operations": 2 * 5 * 7 * 3, "precision": "float32"}
    assert steps.cost("linear_forward", (out, x, Weights(matrix, None), None, None)) == product
    assert steps.cost("linear_backward_input", (x, None, out, Weights(matrix, None), None, False)) == product
    assert steps.cost("linear_backward_weights", (matrix, None, None, out, x, None)) == product
    assert steps.cost("matmul", (out, None, x, matrix, None, False, True)) == product
    assert steps.cost("sgd_update", (flat, flat, flat[:1], 1.0)) == {"bytes": 3 * 40 + 4}


def test_the_goals_come_from_the_right_rows():
    def made_up(work, case, system, seconds, **more):
        return {"work": work, "case": case, "system": system, "status": "ok", "seconds": seconds, **more}

    own, modes = "lightkern cuda", [Mode(c, g).name for c in (False, True) for g in (False, True)]
    rows = [
        made_up("copy", "", own, 1, bytes=90),
        made_up("copy", "", modes[0], 1, bytes=100),
        made_up("copy", "", "lightkern cpu", 1, bytes=1000),
        made_up("gather", "large, uniform", own, 1, variant="fused", cold_seconds=2, bytes=150),
        made_up("repeated scatter", "", own, 0, same_bits=False, status="failed"),
        made_up("encoder training", "", own, 5, is_the_goal=True),
    ]
    for work, case in [("scatter", "large, Zipf"), ("step", "example"), ("encoder epoch", "")]:
        rows += [made_up(work, case, own, 2, variant="fused"), made_up(work, case, "lightkern cpu", 1, variant="fused")]
        rows += [made_up(work, case, mode, seconds) for mode, seconds in zip(modes, (24, 3, 9, 5), strict=True)]
    found = goals(add_ratios(rows, "cuda"), "cuda", judged=True)
    assert [goal["value"] for goal in found] == [0.75, 1.5, False, 12, 2.5, 1.5, 5]
    assert [goal["verdict"] == "met" for goal in found] == [False, False, False, True, True, False, True]
    fewer = [row | {"is_the_goal": False} for row in rows if row["system"] != modes[2]]
    unmeasured = [goal["verdict"] == "not measured" for goal in goals(add_ratios(fewer, "cuda"), "cuda", judged=True)]
    assert unmeasured == [False, True, False, False, False, True, True]


# The CUDA path. The host runner has no clock, so here all work between two events takes a second.


@pytest.fixture
def on_host(tmp_path, monkeypatch):
    """Runs a part on the host runner, and gives its rows, of which none may have failed."""
    device = cuda_on_host.device()

    def elapsed(start, end):
        assert start.stream is end.stream is device.stream and start.reached.is_set() and end.reached.is_set()
        return 1000.0

    cuda = cuda_on_host.shared_driver().library("cupy").cuda
    monkeypatch.setattr(cuda, "get_elapsed_time", elapsed, raising=False)
    monkeypatch.setattr("benchmarks.report.stopwatch.SAMPLES", 1)

    def run(part):
        rows = []
        part(Settings(device.name, TINY, None, None, tmp_path), Log(rows.append))
        assert not select(rows, status="failed") and json.dumps(rows)
        return rows

    return run


def test_a_cold_call_follows_an_eviction_and_nothing_waits_between_them(on_host):
    def part(settings, log):
        watch, calls, heard = Stopwatch(settings), cuda_on_host.shared_driver().calls, []
        waits = calls["synchronize"]
        with checks.watching(watch.device, lambda kernel, _: heard.append(kernel.__name__)):
            figures = watch.warm_and_cold(lambda: heard.append("work"))
        assert figures["seconds"] == figures["cold_seconds"] == 1 and calls["synchronize"] == waits
        assert heard == ["work"] * 4 + ["sum_squares", "work"] * 3

    on_host(part)


def test_kernels_on_the_host_runner(on_host):
    rows = add_ratios(on_host(kernels.lightkern), cuda_on_host.NAME)
    assert [goal["verdict"] for goal in goals(rows, cuda_on_host.NAME, judged=False)].count("not judged") == 2
    assert len(select(rows, work="matrix product")) == 2 and len(select(rows, work="step")) == len(OWN["step"])


def test_a_step_is_timed_kernel_by_kernel_on_the_host_runner(on_host):
    rows = select(on_host(steps.profile), case="encoder")
    assert rows[0]["launches"] == sum(row["launches"] for row in rows[1:])
    assert select(rows, variant="linear_forward", precision="bfloat16") and select(rows, variant="attention_backward")


def test_the_sweep_times_each_value_while_it_is_chosen(on_host, monkeypatch):
    own_work.scatter(cuda_on_host.device(), SMALL)()  # its launchers read the whole table when they are imported
    monkeypatch.setattr(tuning, "CHOICES", {name: tuning.CHOICES[name] for name in ("rank_sort_limit", "bce")})
    seen, before = [], dict(tuning.chosen)

    def scatter(settings, device):
        seen.append(tuning.chosen["rank_sort_limit"])
        return own_work.scatter(device, SMALL)

    monkeypatch.setattr(sweep, "workloads", lambda *given: {"scatter": lambda: scatter(*given)})
    rows = on_host(sweep.sweep)
    limits = tuning.CHOICES["rank_sort_limit"]
    assert seen[: len(limits)] == list(limits) and seen[-1] == limits[0] and tuning.chosen == before
    assert "| rank_sort_limit=0 | 1.00x |" in page.sweep_table(select(rows))


def test_every_name_in_the_tuning_table_steers_one_of_the_sweeps_workloads(on_host, monkeypatch):
    read = set()

    class Watched(dict):
        def __getitem__(self, name):
            read.add(name)
            return super().__getitem__(name)

    def part(settings, log):
        device = cuda_on_host.device()
        for kernel in checks.kernels_of(device):  # loads every launcher
            getattr(device.kernels, kernel)
        for name, module in list(sys.modules.items()):
            if name.startswith(("lightkern_kernels.cuda.", "lightkern.cuda_device")) and hasattr(module, "chosen"):
                monkeypatch.setattr(module, "chosen", Watched(tuning.chosen, rank_sort_limit=0))
        for make in sweep.workloads(settings, device).values():
            make()()

    on_host(part)
    assert read == set(tuning.CHOICES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "works"),
    [
        (encoder.lightkern, {"SST-5 example", "encoder training", "encoder epoch"}),
        (bag_models.sentiment, {"sentiment example"}),
        (bag_models.default_classifier, {"classifier"}),
        (sweep.sweep, {"sweep"}),
    ],
)
def test_whole_parts_on_the_host_runner(on_host, part, works):
    assert {row["work"] for row in select(on_host(part))} == works
