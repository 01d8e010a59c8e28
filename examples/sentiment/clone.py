"""Import this first, and a script runs from a clone whether or not lightkern itself is installed."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

if (ROOT / "kernels" / "lightkern_kernels").is_dir():
    sys.path[:0] = [str(ROOT), str(ROOT / "kernels")]
