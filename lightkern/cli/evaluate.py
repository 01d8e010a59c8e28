"""Measure a saved model on labelled texts."""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

from lightkern.cli.arguments import add_file_flags, add_saved_model, load_model, open_file, portions
from lightkern.cli.console import say
from lightkern.text.display import as_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_saved_model(parser)
    parser.add_argument("file", metavar="FILE", help="labelled texts, in any format that train reads")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    parser.add_argument("--plot", metavar="PICTURE", help="draw the report, as .png, .svg or .pdf")
    add_file_flags(parser, labelled=True)


def run(arguments: argparse.Namespace) -> int:
    from lightkern import plots
    from lightkern.evaluation import Evaluation
    from lightkern.text.files.reader import as_lists

    if arguments.plot:
        plots.check_can_plot(arguments.plot)
    classifier = load_model(arguments)
    classes = classifier.classes_.tolist()
    to_class = _class_finder(classes)
    evaluation = Evaluation(classes, classifier.multi_label_)
    with open_file(arguments.file, arguments, labelled=True, known=list(map(str, classes))) as reader:
        for texts, labels in reader.with_progress():
            if classifier.multi_label_:
                labels = [list(map(to_class, several)) for several in as_lists(labels)]
            elif reader.multi_label:
                labels = [to_class(_only(several, arguments.file)) for several in labels]
            else:
                labels = list(map(to_class, labels))
            for part in portions(texts, classifier):
                probabilities = classifier.predict_proba(texts[part])
                evaluation.add(texts[part], labels[part], classifier.decide(probabilities), probabilities)
    report = evaluation.report(classifier.history_)
    if not any(scores.support for scores in report.classes if scores.known) and reader.classes:
        raise ValueError(
            f"{arguments.file}: none of its labels, such as {next(iter(reader.classes))!r}, is one of the model's, "
            f"such as {classes[0]!r}; spell them as in training, or choose another --label-column"
        )
    say(reader.summary() + "\n" * (not arguments.json), sys.stderr if arguments.json else sys.stdout)
    print(as_json(report.to_dict()) if arguments.json else report)
    if arguments.plot:
        report.plot(arguments.plot)
    return 0


def _class_finder(classes: list[Any]) -> Callable[[str], Any]:
    """A file's labels are text, but a model trained from Python may have numbers or booleans for classes."""
    from lightkern.text.files.labels import meaning, tidy

    by_spelling = {tidy(str(label)): label for label in classes} | {str(label): label for label in classes}
    by_meaning = {meaning(label): label for label in classes if not isinstance(label, str) or _is_boolean(label)}

    @functools.cache
    def find(label: str) -> Any:
        return by_spelling[label] if label in by_spelling else by_meaning.get(meaning(label), label)

    return find


def _is_boolean(label: str) -> bool:
    """Each format spells these its own way."""
    return label.casefold() in ("true", "false")


def _only(labels: list[str], path: str) -> str:
    if len(labels) != 1:
        raise ValueError(
            f"{path}: a row has the labels {labels}, but the model gives one a text; train one on such rows"
        )
    return labels[0]
