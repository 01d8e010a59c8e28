"""Save JSON values and arrays in a folder, atomically, and load them without running code.

The arrays go into a safetensors file that is named after its checksum. A JSON file holds the rest, and that
checksum. Renaming the JSON file into place is the one step that replaces an old save with a new one.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import safetensors
import safetensors.numpy

FORMAT_VERSION = 1
_BLANK_CHECKSUM = "00000000"

Folder = str | os.PathLike[str]


class CheckpointError(ValueError):
    """The saved files are damaged, or come from a newer lightkern."""


def save(folder: Folder, config: dict[str, Any], arrays: dict[str, np.ndarray], *, name: str = "model") -> None:
    """Write `config` and `arrays` under `name`. Whatever happens, the folder holds the old save or the new, whole."""
    folder = Path(folder)
    dense = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    with _explaining_failure(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _sole_writer(folder), _staging(folder, name) as staging:
            staged_arrays, staged_manifest = staging / "arrays", staging / "manifest"
            safetensors.numpy.save_file(dense, staged_arrays)
            checksum = _file_checksum(staged_arrays)
            staged_manifest.write_text(_manifest_text(config, checksum), encoding="ascii", newline="\n")
            shutil.copymode(staged_manifest, staged_arrays)  # safetensors ignores the user's umask
            arrays_path = _arrays_path(folder, name, checksum)
            _move_durably(staged_arrays, arrays_path)
            _move_durably(staged_manifest, _manifest_path(folder, name))
            _remove_arrays(folder, name, keep=arrays_path)


def load(folder: Folder, *, name: str = "model") -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What `save` was given. Raises FileNotFoundError if nothing is saved there, and CheckpointError for damage."""
    folder = Path(folder)
    while True:
        # While this file is open its inode cannot be reused, so `samestat` tells whether a save has replaced it.
        with _open_manifest(folder, name) as file:
            config, checksum = _parse_manifest(file.read(), _manifest_path(folder, name))
            try:
                return config, _read_arrays(_arrays_path(folder, name, checksum), checksum)
            except CheckpointError:
                if os.path.samestat(os.fstat(file.fileno()), _manifest_path(folder, name).stat()):
                    raise


def size(config: dict[str, Any], arrays: dict[str, np.ndarray]) -> int:
    """The bytes that `save` would write."""
    return len(_manifest_text(config, _BLANK_CHECKSUM)) + len(safetensors.numpy.save(arrays))


def exists(folder: Folder, name: str = "model") -> bool:
    return _manifest_path(Path(folder), name).is_file()


def remove(folder: Folder, name: str = "model") -> None:
    """Delete what is saved under `name`, if anything, and nothing else."""
    folder = Path(folder)
    if folder.is_dir():
        with _sole_writer(folder):
            _manifest_path(folder, name).unlink(missing_ok=True)
            _remove_arrays(folder, name, keep=None)
            shutil.rmtree(_staging_path(folder, name), ignore_errors=True)


def check_writable(folder: Folder) -> None:
    """Raise now the OSError that `save` would raise for a bad place. Creates nothing."""
    folder = Path(folder)
    with _explaining_failure(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")


def _manifest_path(folder: Path, name: str) -> Path:
    return folder / f"lightkern-{name}.json"


def _arrays_path(folder: Path, name: str, checksum: str) -> Path:
    return folder / f"lightkern-{name}-{checksum}.safetensors"


def _staging_path(folder: Path, name: str) -> Path:
    return folder / f".lightkern-{name}-saving"


# Writing


@contextlib.contextmanager
def _explaining_failure(folder: Path) -> Iterator[None]:
    remedy = "nothing there was changed; choose a folder that you can write to and that has room"
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot save in {folder}: {error.strerror}; {remedy}") from error
    except safetensors.SafetensorError as error:
        if not (match := re.search(r"os error (\d+)", str(error))):
            raise
        code = int(match[1])
        raise OSError(code, f"cannot save in {folder}: {os.strerror(code)}; {remedy}") from error


@contextlib.contextmanager
def _sole_writer(folder: Path) -> Iterator[None]:
    """Make writers take turns, where folders can be locked: one's tidying up would remove the other's files."""
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        with contextlib.suppress(OSError):  # closing would not unlock it if another thread has forked since
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextlib.contextmanager
def _staging(folder: Path, name: str) -> Iterator[Path]:
    staging = _staging_path(folder, name)
    shutil.rmtree(staging, ignore_errors=True)  # left by a save that was killed
    staging.mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _manifest_text(config: dict[str, Any], arrays_checksum: str) -> str:
    fields = {"checksum": _BLANK_CHECKSUM, "format_version": FORMAT_VERSION, "arrays_checksum": arrays_checksum}
    text = json.dumps(fields | {"config": config}, indent=1)
    return text.replace(_BLANK_CHECKSUM, _text_checksum(text), 1)


def _move_durably(source: Path, target: Path) -> None:
    """Rename so that not even a power cut leaves the name without its contents."""
    with source.open("r+b") as file:
        os.fsync(file.fileno())
    source.replace(target)
    with contextlib.suppress(OSError):  # Windows and some network drives cannot flush a folder
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_arrays(folder: Path, name: str, keep: Path | None) -> None:
    for path in folder.glob(_arrays_path(folder, name, "[0-9a-f]" * 8).name):
        if path != keep:
            with contextlib.suppress(OSError):  # open on Windows; the next save removes it
                path.unlink()


# Reading


def _open_manifest(folder: Path, name: str) -> TextIO:
    path = _manifest_path(folder, name)
    try:
        return path.open(encoding="latin-1")  # decodes any byte, and undoes git's line-end conversion
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(
            f"no saved {name} in {folder}: give the folder that holds {path.name}, or train and save one there"
        ) from None


def _parse_manifest(text: str, path: Path) -> tuple[dict[str, Any], str]:
    try:
        manifest = json.loads(text)
        version = int(manifest["format_version"])
        if version <= FORMAT_VERSION:
            checksum, config, arrays_checksum = manifest["checksum"], manifest["config"], manifest["arrays_checksum"]
            whole = _text_checksum(text.replace(checksum, _BLANK_CHECKSUM, 1)) == checksum
            if not (whole and isinstance(config, dict) and re.fullmatch("[0-9a-f]{8}", arrays_checksum)):
                raise ValueError("wrong checksum")
            return config, arrays_checksum
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise _damaged(path, "it is not as it was saved") from error
    raise CheckpointError(
        f"{path} has format version {version}, from a newer lightkern than this one, which reads up to "
        f"{FORMAT_VERSION}; upgrade lightkern"
    )


def _read_arrays(path: Path, checksum: str) -> dict[str, np.ndarray]:
    try:
        if _file_checksum(path) != checksum:
            raise _damaged(path, "it is not as it was saved")
        return safetensors.numpy.load_file(path, backend="pread")  # a mapped file would be resident beside the arrays
    except FileNotFoundError as error:
        raise _damaged(path, "the file is missing") from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, reason: str) -> CheckpointError:
    return CheckpointError(f"{path} is damaged: {reason}; copy the whole folder again, or train again")


def _text_checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode('latin-1')):08x}"


def _file_checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"
