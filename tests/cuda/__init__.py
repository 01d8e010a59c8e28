"""What only the CUDA backend has: its compiler, its variants, its device and the runner that stands in for a GPU."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **environment):
    """Run Python in another process that finds the project."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")]), **environment}
    return subprocess.run([sys.executable, *arguments], env=environment, cwd=ROOT, text=True, capture_output=True)
