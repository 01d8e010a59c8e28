"""Train a fast model on a slow one's probabilities for unlabelled texts, and save it."""

import argparse
import time

import lightkern
from lightkern.cli.arguments import add_file_flags, add_running_flags, files
from lightkern.cli.console import say
from lightkern.cli.deriving import check_out
from lightkern.cli.train import add_training_flags, chosen_settings
from lightkern.text.display import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("teacher", metavar="TEACHER", help="a saved model, or a published classifier's name or folder")
    add("files", nargs="+", metavar="FILE", help="texts, in any format that predict reads")
    add("--out", required=True, metavar="DIR", help="the folder to save the student in")
    add("--labelled", metavar="FILE", help="more texts, which keep their own labels")
    add_running_flags(parser)
    add_training_flags(parser)
    add_file_flags(parser, labelled=True)


def run(arguments: argparse.Namespace) -> int:
    check_out(arguments.out, arguments.teacher)
    texts = files(arguments.files, arguments, label_column=None, label_separator=None)
    labelled = files(arguments.labelled, arguments) if arguments.labelled else None
    started = time.perf_counter()
    lightkern.distill(arguments.teacher, texts, labelled, **chosen_settings(arguments)).save(arguments.out)
    say(f"Distilled in {time.perf_counter() - started:.1f} s")
    say(f"Saved the model in {printable(arguments.out)}")
    return 0
