"""Check the installation, and say which devices work."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    from lightkern import doctor

    return doctor.run()
