"""Shared by the commands that make something from a model."""

import os


def check_out(out: str, original: str) -> None:
    from lightkern import checkpoint

    if os.path.exists(out) and os.path.exists(original) and os.path.samefile(out, original):
        raise ValueError(f"--out {out} would replace the original model; give another folder")
    checkpoint.check_writable(out)
