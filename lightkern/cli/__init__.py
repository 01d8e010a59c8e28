"""The `lightkern` command.

To add a command, write a module with a docstring, `add_arguments(parser)` and `run(arguments) -> int`, and list it
in `COMMANDS`. Import NumPy and the models inside `run`, so that `--help` stays instant.
"""

import argparse
import errno
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from lightkern import __version__
from lightkern.cli.console import abandon, say
from lightkern.text.display import printable

# Each command's module, of which only the one that is run is imported.
COMMANDS = {
    "train": "train",
    "eval": "evaluate",
    "predict": "predict",
    "distill": "distill",
    "quantize": "quantize",
    "explain": "explain",
    "words": "words",
    "mislabelled": "mislabelled",
    "doctor": "doctor",
}

# As a shell reports a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    arguments = _parser(argv[0] if argv else None).parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", str(message))
            status = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        abandon(sys.stdout)
        return _PIPE_CLOSED
    except Exception as error:
        if arguments.traceback:
            raise
        if isinstance(error.__context__, KeyboardInterrupt):  # as it comes out of compiled code or an import
            return _INTERRUPTED
        _complain("error", _explain(error))
        say("", end="")  # or what cannot be written would fail again at exit
        return 1


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain("error", f"{message}; see {self.prog} --help")
        self.exit(2)


class _CommandParser(_Parser):
    """Takes flags between the positional arguments, as in `predict DIR --top-k 3 FILE`."""

    _mixing = False

    def parse_known_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]
        if self._mixing:  # some versions of argparse come back here
            return super().parse_known_args(args, namespace)
        self._mixing = True
        return self.parse_known_intermixed_args(args, namespace)


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(prog="lightkern", description="Train and run fast text classifiers.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"lightkern {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, parser_class=_CommandParser)
    for name in [chosen] if chosen in COMMANDS else COMMANDS:
        module = importlib.import_module(f"lightkern.cli.{COMMANDS[name]}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
        command.add_argument("--traceback", action="store_true", help="show where an error came from")
    return parser


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        remedy = "; make room and try again" if error.strerror == os.strerror(errno.ENOSPC) else ""
        return f"{error.filename}: {error.strerror}; check the path" if error.filename else error.strerror + remedy
    if isinstance(error, MemoryError):
        return str(error) or "out of memory; use a smaller --batch-size or --max-length, or fewer rows"
    if isinstance(error, OSError | ValueError | ImportError | RuntimeError | ArithmeticError):
        return str(error)
    return f"unexpected {type(error).__name__}: {error}; add --traceback to see where"


def _complain(kind: str, message: str) -> None:
    say(f"lightkern: {kind}: {printable(' '.join(message.splitlines()), 2000)}", sys.stderr)
