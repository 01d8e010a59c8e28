"""Each command as a whole process, beside a scikit-learn script that does the same; and the first fit after installing.

    python -m benchmarks.commands --data DIR [--encoder] [--json FILE]

The inputs are those of features.py's `comments`. Each time is the median of several runs, after one that is not timed.
"""

import csv
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.features import TENFOLD, USUAL
from benchmarks.measuring import Results, command_line, median_seconds, timed
from benchmarks.unusual_inputs import comments

READ = "import csv; texts, labels = zip(*list(csv.reader(open('data.csv', encoding='utf-8', newline='')))[1:])"
UNPICKLE = "import pickle; model = pickle.load(open('model.pickle', 'rb'))"
TRAIN = """
import pickle
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC()).fit(texts, labels)
pickle.dump(model, open('model.pickle', 'wb'))
"""
REPORT = "from sklearn import metrics; print(metrics.classification_report(labels, model.predict(texts)))"
COMMANDS = {
    "--help": None,
    "train data.csv --out model": [READ, TRAIN],
    "predict model": [UNPICKLE, "print(model.predict([input()])[0])"],
    "predict model data.csv": [READ, UNPICKLE, "print(*model.predict(texts), sep='\\n')"],
    "eval model data.csv": [READ, UNPICKLE, REPORT],
    "explain model": None,
    "words model": None,
    "quantize model --out small": None,
    "distill model data.csv --out student": None,
    "mislabelled data.csv": None,
}

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
EMBED = f"from sentence_transformers import SentenceTransformer; embed = SentenceTransformer('{ENCODER}').encode"
FIT_HEAD = """
import pickle
from sklearn.linear_model import LogisticRegression
pickle.dump(LogisticRegression().fit(embed(list(texts)), labels), open('model.pickle', 'wb'))
"""
ENCODER_COMMANDS = {
    f"train data.csv --model {ENCODER} --frozen --out model": [READ, EMBED, FIT_HEAD],
    "predict model": [EMBED, UNPICKLE, "print(model.predict(embed([input()]))[0])"],
    "predict model data.csv": [READ, EMBED, UNPICKLE, "print(*model.predict(embed(list(texts))), sep='\\n')"],
    "explain model": None,
    "quantize model --out small": None,
}


def run(arguments: list[str], folder: str, **variables: str) -> None:
    streams: dict[str, Any] = {"input": b"Thanks, that helped a lot\n", "capture_output": True}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=os.environ | variables, check=True, **streams)


def seconds(arguments: list[str], folder: str) -> float:
    (work := functools.partial(run, arguments, folder))()
    return median_seconds(work, timed(work), 2.0)


def measure(data: Path, count: int, commands: dict[str, Any]) -> dict[str, dict[str, float]]:
    figures: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        with open(Path(folder, "data.csv"), "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *zip(*comments(data, count), strict=True)])
        for command, script in commands.items():
            figures[command] = {"lightkern": seconds(["-m", "lightkern", *command.split()], folder)}
            if script:
                figures[command]["scikit-learn"] = seconds(["-c", "\n".join(script)], folder)
        train = ["-m", "lightkern", *next(command for command in commands if command.startswith("train")).split()]
        caches = [tempfile.mkdtemp(dir=folder) for _ in range(3)]
        first = statistics.median(timed(functools.partial(run, train, folder, NUMBA_CACHE_DIR=new)) for new in caches)
        return figures | {"train, with nothing compiled yet": {"lightkern": first}}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--encoder", action="store_true", help="time a frozen encoder, beside sentence-transformers")
    options = parser.parse_args()
    results = Results(options.json)
    for count in (USUAL // 10, USUAL) if options.encoder else (USUAL, TENFOLD):
        results[f"{count:,} rows"] = measure(options.data, count, ENCODER_COMMANDS if options.encoder else COMMANDS)
    print(f"| Command | {' | '.join(f'{size}: lightkern | scikit-learn' for size in results)} |")
    print("|---|" + "--:|" * 2 * len(results))
    for command in next(iter(results.values())):
        cells = [runs[command].get(system) for runs in results.values() for system in ("lightkern", "scikit-learn")]
        print(f"| `{command}` | {' | '.join('' if cell is None else f'{cell:.2f}' for cell in cells)} |")


if __name__ == "__main__":
    main()
