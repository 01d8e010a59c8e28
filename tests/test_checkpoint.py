import errno
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lightkern import checkpoint
from lightkern.checkpoint import CheckpointError

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits or locks")


def save_numbered(folder, number, **options):
    checkpoint.save(folder, {"number": number}, {"table": np.full(500, number, np.int32)}, **options)


def load_number(folder, **options):
    config, arrays = checkpoint.load(folder, **options)
    assert (arrays["table"] == config["number"]).all()
    return config["number"]


def test_round_trip(tmp_path):
    config = {"classes": ["日本", "\ud800", 7, True, None], "zeros": "00000000", "rate": 0.1}
    table = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = {"transposed": table.T, "strided": table[::2], "scalar": np.array(3), "empty": np.zeros((0, 4), np.uint8)}
    checkpoint.save(tmp_path / "new" / "[folder]", config, arrays)
    loaded_config, loaded = checkpoint.load(tmp_path / "new" / "[folder]")
    assert loaded_config == config
    assert loaded.keys() == arrays.keys()
    for key, array in arrays.items():
        np.testing.assert_array_equal(loaded[key], array, strict=True)
        assert loaded[key].flags.writeable


def test_only_its_own_files_are_replaced_or_removed(tmp_path):
    foreign = {"config.json", "model.json", "model.safetensors", "lightkern-model-backup.safetensors"}
    for name in foreign:
        (tmp_path / name).write_text("mine")
    save_numbered(tmp_path, 1)
    save_numbered(tmp_path, 2, name="training")
    save_numbered(tmp_path, 3)
    assert len(os.listdir(tmp_path)) == len(foreign) + 4
    assert load_number(tmp_path, name="training") == 2
    checkpoint.remove(tmp_path, "training")
    assert not checkpoint.exists(tmp_path, "training")
    assert load_number(tmp_path) == 3
    checkpoint.remove(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(foreign, "mine")


def test_damage_to_any_byte_is_noticed(tmp_path):
    checkpoint.save(tmp_path, {"classes": ["é", "b"]}, {"table": np.ones(4, np.float32)})
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        flips = [
            whole[:i] + bytes([whole[i] ^ bit]) + whole[i + 1 :] for i in range(len(whole)) for bit in (1, 32, 128)
        ]
        for damaged in [*flips, b"", b"[]", b"[" * 100_000, whole[:-1], whole + b" "]:
            path.write_bytes(damaged)
            with pytest.raises(CheckpointError, match=path.name):
                checkpoint.load(tmp_path)
        path.write_bytes(whole)


def test_missing_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved model in"):
        checkpoint.load(tmp_path)
    save_numbered(tmp_path, 1)
    next(tmp_path.glob("*.safetensors")).unlink()
    with pytest.raises(CheckpointError, match="missing"):
        checkpoint.load(tmp_path)


def test_newer_version(tmp_path):
    (tmp_path / "lightkern-model.json").write_text('{"format_version": 99}')
    with pytest.raises(CheckpointError, match="version 99.*upgrade"):
        checkpoint.load(tmp_path)


def test_converted_line_ends_are_not_damage(tmp_path):
    save_numbered(tmp_path, 1)
    manifest = tmp_path / "lightkern-model.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert load_number(tmp_path) == 1


def test_both_files_are_equally_readable(tmp_path):
    save_numbered(tmp_path, 1)
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def run_save(folder, preparation):
    code = f"""
import os, resource, signal, numpy as np
from lightkern import checkpoint
{preparation}
checkpoint.save({str(folder)!r}, {{"number": 2}}, {{"table": np.full(5000, 2, np.int32)}})
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


@posix_only
@pytest.mark.parametrize(("flushes", "survivor"), [(0, 1), (1, 1), (2, 1), (3, 2)])
def test_a_kill_leaves_a_whole_model(tmp_path, flushes, survivor):
    save_numbered(tmp_path, 1)
    kill = f"calls = [0] * {flushes}; os.fsync = lambda _: calls.pop() if calls else os.kill(os.getpid(), 9)"
    assert run_save(tmp_path, kill).returncode == -signal.SIGKILL
    assert load_number(tmp_path) == survivor
    save_numbered(tmp_path, 3)
    assert len(os.listdir(tmp_path)) == 2


@posix_only
def test_a_failed_write_leaves_the_old_model(tmp_path):
    save_numbered(tmp_path, 1)
    result = run_save(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))")
    assert result.stderr.splitlines()[-1].startswith(f"OSError: [Errno {errno.EFBIG}] cannot save in {tmp_path}")
    assert load_number(tmp_path) == 1
    assert len(os.listdir(tmp_path)) == 2


@posix_only
def test_readers_and_writers_at_once(tmp_path):
    save_numbered(tmp_path, 0)
    done = threading.Event()

    def read():
        seen = set()
        while not done.is_set():
            seen.add(load_number(tmp_path))
        return seen

    with ThreadPoolExecutor(3) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(lambda number: save_numbered(tmp_path, number % 3), range(100)))
        finally:
            done.set()
    assert reader.result() <= {0, 1, 2}
    assert len(os.listdir(tmp_path)) == 2


def test_check_writable(tmp_path):
    checkpoint.check_writable(tmp_path / "a" / "b")
    assert not os.listdir(tmp_path)
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", tmp_path / "file" / "model"):
        with pytest.raises(OSError, match="cannot save in"):
            checkpoint.check_writable(folder)
