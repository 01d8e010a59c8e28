"""Download a zipped data set, once."""

import logging
import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lightkern.extras import require

TIMEOUT = 15  # seconds of silence from the server


class DownloadError(OSError):
    """The archive could not be had. Nothing was kept, so the next run tries again."""


def fetch(url: str, folder: str, names: Sequence[str]) -> Path:
    """The local copy of `folder` in the zip archive at `url`, which holds the files `names`.

    It is kept in `$LIGHTKERN_CACHE`, or else in the user's cache folder.
    """
    pooch = require("pooch", "examples", "downloading a data set")
    pooch.get_logger().setLevel(logging.WARNING)
    members = [f"{folder}/{name}" for name in names]

    def download(url: str, path: str, _: Any) -> None:
        print(f"[data] downloading {url}", flush=True)
        pooch.HTTPDownloader(timeout=TIMEOUT)(url, path, None)
        # Checked before pooch keeps it: a hotel's login page also comes with status 200.
        with zipfile.ZipFile(path) as archive:
            for member in members:
                archive.read(member)

    cache = os.environ.get("LIGHTKERN_CACHE") or pooch.os_cache("lightkern")
    unzip = pooch.Unzip(members)
    try:
        pooch.retrieve(url, known_hash=None, path=cache, downloader=download, processor=unzip)
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise DownloadError(f"could not download {url}: {_reason(url, error)}") from error
    return Path(unzip.extract_dir, folder)


def _reason(url: str, error: Exception) -> str:
    import requests

    if isinstance(error, requests.ConnectionError | requests.Timeout):  # their own messages fill several lines
        return f"no connection to {urlsplit(url).hostname}"
    return str(error) if isinstance(error, OSError) else f"it is not the expected archive ({error})"
