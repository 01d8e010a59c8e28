"""Whole processes that are killed, interrupted, starved or cut off. Nothing is lost, and no message is a traceback."""

import hashlib
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import lightkern as lk
from lightkern import checkpoint
from lightkern.inputs import MOST_CHARACTERS, MOST_CLASSES
from tests.encoders import tiny
from tests.test_cli import start, write_csv
from tests.topics import make_texts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, /dev/full and limits on resources")

TEXTS, LABELS = make_texts(3000, classes=12, noise=0.2)


@pytest.fixture
def data(tmp_path):
    return write_csv(tmp_path / "data.csv", zip(TEXTS, LABELS, strict=True))


@pytest.fixture
def old(tmp_path):
    """The probabilities of a model that is already in the folder `model`."""
    (model := lk.TextClassifier(device="cpu").fit(TEXTS[:100], LABELS[:100])).save(tmp_path / "model")
    return model.predict_proba(TEXTS[:20]).tolist()


def saved(folder):
    return lk.load(folder, "cpu").predict_proba(TEXTS[:20]).tolist()


def limited(*arguments, limits="", **options):
    """The command under a shell's `ulimit`. It is given no more than two minutes."""
    command = ["bash", "-c", f'ulimit -t 120 {limits}; exec "$@"', "-", sys.executable, "-m", "lightkern", *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | options.pop("variables", {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | options
    return subprocess.run(list(map(str, command)), env=environment, text=True, timeout=240, **options)


def the_error(done):
    """The one line that a failed command ends on."""
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert (line := done.stderr.splitlines()[-1]).startswith("lightkern: error: ")
    return line


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_training_that_is_stopped_at_random_moments_resumes_to_the_same_model(data, old, tmp_path, stop):
    flags = "--epochs", 60, "--validation-fraction", 0, "--checkpoint-seconds", 0, "--resume", "--device", "cpu"
    assert limited("train", data, "--out", tmp_path / "unbroken", *flags).returncode == 0
    new, rng, stops = saved(tmp_path / "unbroken"), np.random.default_rng(0), 0
    while True:
        with start("train", data, "--out", tmp_path / "model", *flags) as process:
            process.stdout.readline()  # it has read the file
            time.sleep(rng.uniform(0, 0.1 + 0.03 * stops))
            process.send_signal(stop)
            assert b"Traceback" not in process.communicate(timeout=120)[1]
        assert process.returncode in (0, 130, -stop)
        if (now := saved(tmp_path / "model")) != old:
            break
        stops += 1
    assert now == new and stops >= 3


def test_a_full_disk_leaves_the_old_model_and_the_old_predictions(data, old, tmp_path):
    assert "cannot save in" in the_error(limited("train", data, "--out", tmp_path / "model", limits="-f 4"))
    assert saved(tmp_path / "model") == old
    (out := tmp_path / "out.csv").write_text("old")
    the_error(limited("predict", tmp_path / "model", data, "--out", out, limits="-f 4"))
    assert out.read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["data.csv", "model", "out.csv"]


@pytest.mark.parametrize("command", ["predict", "eval", "words"])
def test_output_to_a_full_disk_is_an_error(data, old, tmp_path, command):
    with open("/dev/full", "w") as full:
        done = limited(command, tmp_path / "model", *[data] * (command != "words"), stdout=full)
    assert "make room" in the_error(done)


@pytest.fixture
def hub(tmp_path):
    """A Hub on this machine that has owner/model. While `cut` is set, it hangs up halfway through the weights."""
    folder = tiny.write_model(tmp_path / "published", labels=["neg", "pos"])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            name = self.path.split("?")[0].rpartition("/")[2]
            listing = {"id": "owner/model", "siblings": [{"rfilename": file} for file in os.listdir(folder)]}
            body = json.dumps(listing).encode() if self.path.startswith("/api/") else (folder / name).read_bytes()
            first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
            self.send_response(206 if first else 200)
            tag = hashlib.sha256(body).hexdigest()
            for header in {"X-Repo-Commit": "a" * 40, "ETag": tag, "Content-Length": len(body) - first}.items():
                self.send_header(*header)
            self.end_headers()
            return body[first : len(body) // 2 if server.cut and name == "model.safetensors" else None]

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cut, server.requests = True, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def online(hub, tmp_path):
    """Options for `limited`, under which that Hub is the only one."""
    address = f"http://127.0.0.1:{hub.server_port}"
    variables = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
    return {"variables": variables | {"HF_HOME": str(tmp_path / "home"), "NO_PROXY": "127.0.0.1"}, "cwd": tmp_path}


@pytest.mark.slow
def test_a_download_that_is_cut_short_is_an_error_and_can_be_repeated(hub, online, data, tmp_path):
    command = "distill", "owner/model", data, "--out", tmp_path / "student", "--device", "cpu"
    line = the_error(limited(*command, **online))
    assert "model.safetensors" in line and "try again" in line
    hub.cut = False
    assert limited(*command, **online).returncode == 0
    assert lk.load(tmp_path / "student").classes_.tolist() == ["neg", "pos"]


def test_a_mistyped_model_folder_is_not_sent_to_the_hub(hub, online, data):
    assert "no saved model in owner/model" in the_error(limited("predict", "owner/model", data, **online))
    assert hub.requests == []


UNDER_A_CAP = {"limits": "-d 3000000", "variables": {"NUMBA_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}}


@pytest.mark.slow
@pytest.mark.parametrize("letters", ["good film ", "好", "a", "\u0301", "\ufdfa"], ids=ascii)
def test_the_longest_text_under_a_cap_on_memory_and_time(old, tmp_path, letters):
    for extra in (0, 1):
        text = (letters * (MOST_CHARACTERS // len(letters) + 1))[: MOST_CHARACTERS - 1] + "x" * (1 + extra)
        file = write_csv(tmp_path / "long.csv", [(text, LABELS[0]), *zip(TEXTS[:50], LABELS, strict=False)])
        for command in ("predict", tmp_path / "model", file), ("train", file, "--out", tmp_path / "long"):
            done = limited(*command, "--device", "cpu", **UNDER_A_CAP)
            assert "16,000,000" in the_error(done) if extra else done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("extra", [0, 1])
def test_the_most_classes_under_a_cap_on_memory_and_time(tmp_path, extra):
    file = write_csv(tmp_path / "data.csv", [(f"item{n} of many", f"c{n}") for n in range(MOST_CLASSES + extra)])
    done = limited("train", file, "--out", tmp_path / "model", "--epochs", 1, "--device", "cpu", **UNDER_A_CAP)
    assert "50,000" in the_error(done) if extra else done.returncode == 0, done.stderr
    assert checkpoint.exists(tmp_path / "model") != extra
