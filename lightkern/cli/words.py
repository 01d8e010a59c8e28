"""List the words that most mark each class of a saved model."""

import argparse

from lightkern.cli.arguments import add_device_flag, add_file_flags, count, files, load_model
from lightkern.cli.output import output_stream
from lightkern.text.display import as_json, printable, shown_label


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a saved model")
    add("file", nargs="?", metavar="FILE", help="texts to take the words from; an encoder needs them")
    add("--top-k", type=count, default=10, metavar="K", help="words for each class (default: 10)")
    add("--json", action="store_true", help="print a line of JSON for each class, with the words' scores")
    add_device_flag(parser)
    add_file_flags(parser, labelled=False)


def run(arguments: argparse.Namespace) -> int:
    texts = files(arguments.file, arguments) if arguments.file else None
    with output_stream(None) as stream:
        for label, pairs in load_model(arguments).top_words(arguments.top_k, texts).items():
            if arguments.json:
                line = as_json({"label": label, "words": [{"word": word, "score": score} for word, score in pairs]})
            else:
                line = f"{shown_label(label)}: {' '.join(printable(word) for word, _ in pairs)}"
            print(line, file=stream)
    return 0
