"""A pretrained model's files: in a local folder, or on the Hugging Face Hub."""

import contextlib
import functools
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from lightkern.extras import require
from lightkern.text.display import printable

TIMEOUT = 10  # seconds


class NotCachedError(OSError):
    """The Hub cannot be reached, and its cache has neither a file nor a record that the model has none."""


def _hub() -> Any:
    return require("huggingface_hub", "encoders", "downloading a model")


def is_hub_name(name: str | os.PathLike[str]) -> bool:
    """`model` or `owner/model`, unless the first part exists here: a mistyped path must not go to the Hub."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII):
        return False
    return not os.path.lexists(name.partition("/")[0])


class Source:
    """Files that the Hub's cache holds are not fetched again. The first download is announced."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        self._folder = None if is_hub_name(name) else Path(name).expanduser()
        self._commit: str | None = None
        self._snapshot = Path()  # the cache's folder for that commit
        self._announced = False
        if self._folder and not self._folder.is_dir():
            raise FileNotFoundError(f"there is no folder {printable(self.name, 200)}")
        config = self.need("config.json")
        if not self._folder:
            self._snapshot, self._commit = config.parent, config.parent.name  # so that all files are of one version

    def find(self, file: str) -> Path | None:
        """The local path of `file`, or None if the model has none."""
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise ValueError(f"it names a file outside its folder, {file!r:.80}")
        if self._folder:
            return path if (path := self._folder / file).is_file() else None
        hub = _hub()
        if (cached := hub.try_to_load_from_cache(self.name, file, revision=self._commit)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        if self._commit and not self._is_on_hub(file):
            return None
        if not self._announced and not hub.is_offline_mode():
            cache = hub.constants.HF_HUB_CACHE
            print(f"downloading {self.name} from the Hugging Face Hub into {cache}", file=sys.stderr, flush=True)
            self._announced = True
        try:
            return Path(hub.hf_hub_download(self.name, file, revision=self._commit))
        except Exception as error:  # each version of the library has another HTTP client, with its own errors
            reason = str(error).strip().partition("\n")[0]
            if self._commit:
                raise OSError(f"the download of {self.name}'s {file} failed: {reason}; try again") from error
            raise OSError(f"{self.name} is no local folder, and the Hub did not give its {file}: {reason}") from error

    def _is_on_hub(self, file: str) -> bool:
        """An absence is noted in the cache as the library notes it, so that the model then loads offline."""
        if self._files_on_hub is None:
            raise NotCachedError(
                f"the Hub cannot be reached, and its cache lacks {self.name}'s {printable(file, 80)}; load the model "
                f"once online, or give the folder {self._snapshot} to use only the files that are there"
            )
        if file not in self._files_on_hub:
            note = self._snapshot.parents[1] / ".no_exist" / self._snapshot.name / file
            with contextlib.suppress(OSError):  # the cache may be read-only
                note.parent.mkdir(parents=True, exist_ok=True)
                note.touch()
        return file in self._files_on_hub

    @functools.cached_property
    def _files_on_hub(self) -> set[str] | None:
        """None if the Hub cannot be reached."""
        try:
            listing = _hub().model_info(self.name, revision=self._commit, timeout=TIMEOUT)
        except Exception:  # as in `find`
            return None
        return {file.rfilename for file in listing.siblings or ()}

    def need(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise FileNotFoundError(f"{printable(self.name, 200)} has no {file}")
        return path

    def json(self, file: str, kind: type = dict) -> Any:
        """The file's contents, or an empty `kind` if there is no such file."""
        if (path := self.find(file)) is None:
            return kind()
        try:
            values = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"its {file} is not JSON: {error}") from None
        if not isinstance(values, kind):
            raise ValueError(f"its {file} does not hold a {kind.__name__}")
        return values
