"""Shared by the commands that make something from a model."""

import argparse
import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Any

from lightkern.cli.arguments import file_options
from lightkern.cli.console import say

if TYPE_CHECKING:
    from lightkern.sources import Files


def check_out(out: str, original: str) -> None:
    from lightkern import checkpoint

    if os.path.exists(out) and os.path.exists(original) and os.path.samefile(out, original):
        raise ValueError(f"--out {out} would replace the original model; give another folder")
    checkpoint.check_writable(out)


def files(paths: str | list[str], arguments: argparse.Namespace, **changes: Any) -> "Files":
    """Files that say, on standard error, what was read from each."""
    from lightkern.sources import Files

    return Files(
        paths, report=lambda summary: say(summary, sys.stderr), **dataclasses.asdict(file_options(arguments)) | changes
    )
