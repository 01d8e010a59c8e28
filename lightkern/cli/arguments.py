"""Flags that several commands share."""

import argparse
import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightkern
from lightkern.cli.console import say
from lightkern.text.files.options import FORMATS, FileOptions

if TYPE_CHECKING:
    from lightkern.classifier import TextClassifier
    from lightkern.sources import Files


def number(kind: type, wanted: str, is_valid: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if is_valid(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


count = number(int, "a whole number above 0", lambda value: value > 0)
positive = number(float, "a number above 0", lambda value: 0 < value < math.inf)
probability = number(float, "a number from 0 to 1", lambda value: 0 <= value <= 1)


def add_file_flags(parser: argparse.ArgumentParser, labelled: bool) -> None:
    add = parser.add_argument_group("reading the file", "Each is needed only where the file leaves doubt.").add_argument
    add("--text-column", metavar="COLUMN", help="a name, or a position counted from 1")
    if labelled:
        add("--label-column", metavar="COLUMN", help="likewise")
        add("--label-separator", metavar="TEXT", help="what stands between several labels in a cell, or none")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--format", choices=FORMATS, help="the file's format; any may be gzipped")
    add("--encoding", default="utf-8", help="such as utf-16 or cp1252 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def file_options(arguments: argparse.Namespace) -> FileOptions:
    names = {field.name for field in dataclasses.fields(FileOptions)}
    return FileOptions(**{name: value for name, value in vars(arguments).items() if name in names})


def files(
    paths: str | list[str], arguments: argparse.Namespace, report: Callable[[str], None] | None = None, **changes: Any
) -> "Files":
    """Without a `report`, they say on standard error what was read from each."""
    report = report or functools.partial(say, stream=sys.stderr)
    return lightkern.Files(paths, report=report, **vars(file_options(arguments)) | changes)


def add_device_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cuda, cuda:N, cpu or numpy (default: auto)")


def add_running_flags(parser: argparse.ArgumentParser) -> None:
    add_device_flag(parser)
    parser.add_argument(
        "--abstain-below", type=probability, metavar="P", help="give no label whose probability is below P"
    )


def add_saved_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a saved model")
    add_running_flags(parser)


def load_model(arguments: argparse.Namespace) -> "TextClassifier":
    classifier = lightkern.load(Path(arguments.folder), device=arguments.device)  # a Path is never sought on the Hub
    if getattr(arguments, "abstain_below", None) is not None:
        classifier.abstain_below = arguments.abstain_below
    return classifier
