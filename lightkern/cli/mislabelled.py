"""List the rows of labelled files whose labels are likeliest to be wrong."""

import argparse
import sys
from typing import Any

import lightkern
from lightkern.cli.arguments import add_device_flag, add_file_flags, count, files, number
from lightkern.cli.console import say
from lightkern.cli.output import output_stream
from lightkern.cli.train import add_training_flags, chosen_settings
from lightkern.text.display import as_json, counted, printable, shown_label


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="labelled texts, in any format that train reads")
    add("--top-k", type=count, metavar="K", help="give only the K most doubtful rows")
    folds = number(int, "a whole number above 1", lambda value: value > 1)
    add("--folds", type=folds, default=5, metavar="N", help="how many models are trained (default: 5)")
    add("--json", action="store_true", help="print a line of JSON for each row")
    add_device_flag(parser)
    add_training_flags(parser)
    add_file_flags(parser, labelled=True)


def run(arguments: argparse.Namespace) -> int:
    from lightkern.text.files.reader import as_lists

    texts: list[str] = []
    labels: list[Any] = []
    for batch in files(arguments.files, arguments).batches():
        texts += batch.texts
        labels += batch.labels
    labels = as_lists(labels) if any(isinstance(label, list) for label in labels) else labels
    suspects = lightkern.TextClassifier(**chosen_settings(arguments)).find_mislabelled(texts, labels, arguments.folds)
    say(f"{len(suspects):,} of {counted(len(texts), 'row')} in doubt: doubt, label -> suggestion, text", sys.stderr)
    with output_stream(None) as stream:
        for row in suspects[: arguments.top_k]:
            plain = f"{row.doubt:.3f}  {shown_label(row.label)} -> {shown_label(row.suggested)}: {printable(row.text)}"
            print(as_json(row._asdict()) if arguments.json else plain, file=stream)
    return 0
