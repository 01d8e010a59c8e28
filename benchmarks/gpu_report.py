"""Is everything right on this GPU, and how fast is it? See docs/benchmarks/gpu-report.md.

python benchmarks/gpu_report.py --device cuda|cpu [--quick] [--sweep] --data DIR --out DIR
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    # Python put this folder on the path, where datasets.py would hide Hugging Face's package of that name.
    sys.path[:] = [str(here.parent), str(here.parent / "kernels"), *(path for path in sys.path if Path(path) != here)]

    from benchmarks.report.command import main

    sys.exit(main())
