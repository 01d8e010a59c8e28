"""Train a classifier on labelled texts, and save it."""

import argparse
import dataclasses
import os
import sys
import time
from typing import TYPE_CHECKING, Any

import lightkern
from lightkern.cli.arguments import add_file_flags, add_running_flags, count, files, number, positive
from lightkern.cli.console import say
from lightkern.text.display import counted, printable

if TYPE_CHECKING:
    from lightkern.ranks import Ranks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="CSV, TSV, JSON Lines, Parquet, xlsx or fastText lines")
    add("--out", required=True, metavar="DIR", help="the folder to save in; its other files are left alone")
    add("--validation", metavar="FILE", help="labelled texts for early stopping, in place of held-out rows")
    add("--resume", action="store_true", help="go on with interrupted training, given the same file and settings")
    seconds = number(float, "a number from 0 up", lambda value: value >= 0)
    add("--checkpoint-seconds", type=seconds, default=10, metavar="S", help="the least time between checkpoints")
    add("--plot", metavar="PICTURE", help="draw the learning curve, as .png, .svg or .pdf")
    add_running_flags(parser)
    add_training_flags(parser)
    add_file_flags(parser, labelled=True)


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("training", "The model chooses what you leave out.").add_argument
    fraction = number(float, "a number from 0 to below 1", lambda value: 0 <= value < 1)
    seed = number(int, "a whole number from 0 up", lambda value: value >= 0)
    add("--model", metavar="NAME", help="bag (the default), or a pretrained encoder's name or folder")
    add("--epochs", type=count, metavar="N", help="the most passes over the texts")
    add("--batch-size", type=count, metavar="N", help="texts in a batch")
    add("--learning-rate", type=positive, metavar="RATE", help="the size of a step")
    add("--validation-fraction", type=fraction, metavar="F", help="the share of rows held out; 0 for none")
    add("--random-state", "--seed", type=seed, metavar="N", help="the same seed gives the same model (default: 0)")
    add("--class-weight", type=_class_weights, metavar="WEIGHTS", help="balanced, or such as spam=5,ham=1")
    add("--max-length", type=count, metavar="N", help="the most tokens that an encoder reads of each text")
    add("--precision", choices=("auto", "bfloat16", "float32"), help="of an encoder's matrix products")
    add("--frozen", action="store_const", const=True, help="train only a head on the encoder, which takes seconds")
    add("--accumulation", type=count, metavar="N", help="batches whose gradients make one step")


def chosen_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    from lightkern.settings import Settings

    names = [field.name for field in dataclasses.fields(Settings)]
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def run(arguments: argparse.Namespace) -> int:
    from lightkern.ranks import together

    with together() as ranks:
        if ranks.rank:  # rank 0 has the same to say
            sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
        _train(arguments, ranks)
    return 0


def _train(arguments: argparse.Namespace, ranks: "Ranks") -> None:
    from lightkern import checkpoint, plots

    if arguments.plot:
        ranks.from_first(lambda: plots.check_can_plot(arguments.plot))
    classifier, started = lightkern.TextClassifier(**chosen_settings(arguments)), time.perf_counter()
    try:
        classifier.fit(
            files(arguments.files, arguments, say),
            validation_data=files(arguments.validation, arguments, say) if arguments.validation else None,
            checkpoint=arguments.out,
            checkpoint_seconds=arguments.checkpoint_seconds,
            resume=arguments.resume,
        )
    except KeyboardInterrupt:
        if checkpoint.exists(arguments.out, "training"):
            say("Interrupted; add --resume to the same command to go on", sys.stderr)
        raise

    def finish() -> None:
        with lightkern.alone():
            classifier.save(arguments.out)
        checkpoint.remove(arguments.out, "training")
        say(_outcome(classifier.history_, classifier.multi_label_, time.perf_counter() - started))
        say(f"Saved the model in {printable(arguments.out)}")
        if arguments.plot:
            plots.plot_learning_curve(classifier.history_, arguments.plot)

    ranks.from_first(finish)


def _outcome(history: list[dict[str, Any]], multi_label: bool, seconds: float) -> str:
    outcome = f"Trained for {counted(len(history), 'epoch')} in {seconds:.1f} s"
    if accuracies := [epoch["validation_accuracy"] for epoch in history if "validation_accuracy" in epoch]:
        outcome += f"; best validation accuracy {max(accuracies):.4f}" + " for the likeliest label" * multi_label
    return outcome


def _class_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    if not all(label for label, _, _ in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not balanced or LABEL=WEIGHT,LABEL=WEIGHT")
    return {label.strip(): positive(weight) for label, _, weight in pairs}
