"""Measure a saved model on labelled texts."""

import argparse
import sys

from lightkern.cli.arguments import add_file_flags, add_saved_model, files, load_model
from lightkern.cli.console import say
from lightkern.text.display import as_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_saved_model(parser)
    parser.add_argument("files", nargs="+", metavar="FILE", help="labelled texts, in any format that train reads")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    parser.add_argument("--plot", metavar="PICTURE", help="draw the report, as .png, .svg or .pdf")
    add_file_flags(parser, labelled=True)


def run(arguments: argparse.Namespace) -> int:
    from lightkern import plots

    if arguments.plot:
        plots.check_can_plot(arguments.plot)
    summaries: list[str] = []
    report = load_model(arguments).evaluate(files(arguments.files, arguments, summaries.append))
    known = [scores for scores in report.classes if scores.known]
    if len(known) < len(report.classes) and not any(scores.support for scores in known):
        raise ValueError(
            f"{arguments.files[0]}: none of its labels, such as {report.classes[len(known)].label!r}, is one of the "
            f"model's, such as {known[0].label!r}; spell them as in training, or choose another --label-column"
        )
    if arguments.json:
        say("\n".join(summaries), sys.stderr)
        print(as_json(report.to_dict()))
    else:
        print(*summaries, "", report, sep="\n")
    if arguments.plot:
        report.plot(arguments.plot)
    return 0
