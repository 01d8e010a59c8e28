"""Save a smaller copy of a model: a bag model pruned and rounded, or an encoder in int8."""

import argparse
from pathlib import Path

import lightkern
from lightkern.cli.arguments import count
from lightkern.cli.console import say
from lightkern.cli.deriving import check_out
from lightkern.text.display import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a saved model, or a published classifier's name or folder")
    add("--out", required=True, metavar="DIR", help="the folder to save the copy in")
    add("--max-bytes", type=count, metavar="N", help="the most that a bag model may take (default: 2000000)")


def run(arguments: argparse.Namespace) -> int:
    check_out(arguments.out, arguments.folder)
    lightkern.load(arguments.folder, device="cpu").quantize(arguments.max_bytes).save(arguments.out)
    size = sum(path.stat().st_size for path in Path(arguments.out).glob("lightkern-model*"))
    say(f"Saved the model in {printable(arguments.out)}: {size:,} bytes")
    return 0
