"""Label texts with a saved model: one output row for each input row."""

import argparse
import contextlib
import dataclasses
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lightkern.cli.arguments import add_file_flags, add_saved_model, count, file_options, load_model
from lightkern.cli.console import say
from lightkern.cli.output import OUTPUT_FORMATS, Answer, Writer, output_format, output_stream
from lightkern.text.files.options import FileError, FileOptions

if TYPE_CHECKING:
    from lightkern.bulk import Answered
    from lightkern.classifier import TextClassifier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_saved_model(parser)
    add = parser.add_argument
    add("file", nargs="?", default="-", metavar="FILE", help="texts (default: one a line on standard input)")
    add("--top-k", type=count, metavar="K", help="give the K likeliest labels")
    add("--out", metavar="FILE", help="write to this file, in the format that its name ends in")
    add("--output-format", choices=OUTPUT_FORMATS, help="plain, the default, is label and probability with no header")
    add("--json", dest="output_format", action="store_const", const="jsonl", help="short for --output-format jsonl")
    add_file_flags(parser, labelled=False)


def run(arguments: argparse.Namespace) -> int:
    from lightkern.bulk import answered
    from lightkern.inputs import MOST_CHARACTERS
    from lightkern.text.files.reader import Reader

    options, format = file_options(arguments), arguments.output_format or output_format(arguments.out)
    if arguments.out and _is_the_input(arguments.out, arguments.file):
        raise ValueError(f"--out {arguments.out} would replace the texts; give another name")
    classifier = load_model(arguments)
    options = dataclasses.replace(options, trained_on=classifier._learnt().columns)
    with contextlib.ExitStack() as cleanup:
        reader = None
        if arguments.file == "-":
            batches = arriving_lines(options)
        else:
            reader = cleanup.enter_context(
                Reader(arguments.file, options, labelled=False, longest_text=MOST_CHARACTERS)
            )
            to_terminal = sys.stdout.isatty() and not arguments.out
            batches = (batch.texts for batch in (reader if to_terminal else reader.with_progress()))
        top_k = arguments.top_k and min(arguments.top_k, len(classifier.classes_))
        stream = cleanup.enter_context(output_stream(arguments.out))
        writer = Writer(stream, format, classifier.multi_label_, top_k, classifier.abstain_below or 0)
        for texts in batches:
            for portion in answered(classifier, texts):
                writer.write(_answers(classifier, portion, top_k))
    if reader:
        say(reader.summary(), sys.stderr)
    return 0


def _is_the_input(out: str, file: str) -> bool:
    try:
        return os.path.isfile(out) and os.path.samestat(
            os.stat(out), os.stat(sys.stdin.fileno() if file == "-" else file)
        )
    except OSError:  # reading will say what is wrong
        return False


def arriving_lines(options: FileOptions) -> Iterator[list[str]]:
    """Whatever lines are waiting on standard input: one from a person, thousands from a pipe."""
    from lightkern.text.files.lines import line_blocks

    if options.format not in (None, "lines") or options.text_column or options.header or options.sheet:
        raise ValueError("standard input is read as one text a line; for a table give a FILE, which may be /dev/stdin")
    try:
        for lines in line_blocks(sys.stdin.buffer.read1, options.encoding, errors="replace"):  # type: ignore[union-attr]
            if any("\ufffd" in line or "\0" in line for line in lines):
                warnings.warn(f"some of the input is not {options.encoding}; name its --encoding", stacklevel=1)
            yield lines
    except FileError as error:
        raise FileError(f"standard input: {error}") from error


def _answers(classifier: "TextClassifier", portion: "Answered", top_k: int | None) -> Iterator[Answer]:
    from lightkern.calibration import likeliest

    ranked: Any = itertools.repeat(())
    if top_k:
        columns, values = likeliest(portion.probabilities, top_k)
        ranked = map(zip, classifier.classes_[columns].tolist(), values.tolist())
    return zip(portion.texts, portion.labels, portion.chances, ranked, strict=False)
