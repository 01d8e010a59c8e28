"""Training checkpoints: when to save one, and whether a saved one belongs to this run."""

import collections
import dataclasses
import functools
import hashlib
import os
import time
from typing import Any

import numpy as np

from lightkern import checkpoint
from lightkern.ranks import ALONE, Ranks

Groups = dict[str, dict[str, np.ndarray]]
NAME = "training"


class Checkpoints:
    """The saved state of one run, in `folder`. Asked to `resume` where nothing is saved, the run starts afresh.

    `identity` holds whatever tells runs apart that `begin` is not given, such as the model's name. Of several `ranks`
    only the first reads and writes, so they need not share a disk.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        resume: bool,
        seconds: float = 0,
        identity: Any = None,
        ranks: Ranks = ALONE,
    ) -> None:
        def load() -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
            checkpoint.check_writable(folder)
            return checkpoint.load(folder, name=NAME) if resume and checkpoint.exists(folder, NAME) else None

        self.folder, self.seconds, self.identity, self._writes = folder, seconds, identity, ranks.rank == 0
        self._saved = ranks.from_first(load)
        self.saved_seed: int | None = self._saved[0]["seed"] if self._saved else None
        self._last = time.monotonic()

    def begin(self, *run: Any) -> tuple[dict[str, Any], Groups] | None:
        """The state to resume from, if any. `run` is the data and settings, which must be those it was saved with."""
        self.identity, saved, self._saved = (self.identity, run), self._saved, None
        if saved is None:
            return None
        if saved[0]["fingerprint"] != self._fingerprint:
            raise ValueError(
                f"cannot resume from {self.folder}: its data or settings differ from these; "
                "give the same ones, or start again without resuming"
            )
        groups: Groups = collections.defaultdict(dict)
        for path, values in saved[1].items():
            group, name = path.split(".", 1)
            groups[group][name] = values
        return saved[0], groups

    def due(self) -> bool:
        return self._writes and time.monotonic() - self._last >= self.seconds

    def save(self, config: dict[str, Any], groups: Groups) -> None:
        arrays = {f"{group}.{name}": values for group, members in groups.items() for name, values in members.items()}
        checkpoint.save(self.folder, config | {"fingerprint": self._fingerprint}, arrays, name=NAME)
        self._last = time.monotonic()

    @functools.cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.identity)


def fingerprint(run: Any) -> str:
    """A digest of arrays and plain values, in tuples and dataclasses."""
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, np.ndarray):
            digest.update(repr(value.shape).encode())
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, tuple) or dataclasses.is_dataclass(value):
            for member in value if isinstance(value, tuple) else vars(value).values():
                add(member)
        else:
            digest.update(f"{value!a},".encode())

    add(run)
    return digest.hexdigest()
