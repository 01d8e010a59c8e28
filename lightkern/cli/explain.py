"""Show each word's share in a saved model's decision."""

import argparse
import itertools

from lightkern.cli.arguments import add_device_flag, load_model
from lightkern.cli.output import output_stream
from lightkern.cli.predict import arriving_lines
from lightkern.text.display import as_json
from lightkern.text.files.options import FileOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a saved model")
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="(default: one a line on standard input)")
    parser.add_argument("--label", help="explain this label, and not the likeliest")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print a line of JSON for each text")
    formats.add_argument("--html", action="store_true", help="print HTML")
    parser.add_argument("--encoding", default="utf-8", help="of standard input (default: utf-8)")
    add_device_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    from lightkern.sources import class_finder

    classifier = load_model(arguments)
    label = None if arguments.label is None else class_finder(classifier.classes_.tolist())(arguments.label)
    texts = arguments.texts or itertools.chain.from_iterable(arriving_lines(FileOptions(encoding=arguments.encoding)))
    with output_stream(None) as stream:
        for number, text in enumerate(texts):
            explanation = classifier.explain(text, label)
            if arguments.json:
                shown = as_json(explanation.to_dict())
            elif arguments.html:  # in ASCII, which needs no declared encoding
                shown = explanation.to_html().encode("ascii", "xmlcharrefreplace").decode()
            else:
                shown = "\n" * bool(number) + str(explanation)
            print(shown, file=stream, flush=True)
    return 0
