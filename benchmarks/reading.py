"""Time reading each file format into lists of texts and labels, beside pandas.

python -m benchmarks.reading FILE...
"""

import argparse
import functools
import gc
import tempfile
import timeit
from pathlib import Path

import pandas as pd

from lightkern.text.files.reader import read_labelled

AS_TYPED = {"dtype": str, "keep_default_na": False}
FORMATS = {
    "csv": (lambda frame, path: frame.to_csv(path, index=False), lambda path: pd.read_csv(path, **AS_TYPED)),
    "tsv": (
        lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
        lambda path: pd.read_table(path, **AS_TYPED),
    ),
    "jsonl": (
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True, dtype=False),
    ),
    "parquet": (lambda frame, path: frame.to_parquet(path), pd.read_parquet),
    "xlsx": (
        lambda frame, path: frame.head(5000).replace(r"[\x00-\x1f]", " ", regex=True).to_excel(path, index=False),
        lambda path: pd.read_excel(path, engine="calamine", **AS_TYPED),
    ),
}


def with_pandas(read, path: Path) -> tuple[list[str], list[str]]:
    frame = read(path)
    return frame["text"].tolist(), frame["label"].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="labelled files; each is saved again in every format")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    arguments = parser.parse_args()
    print("| File | Format | Rows | MB | lightkern, ms | pandas, ms |\n|---|---|--:|--:|--:|--:|")
    for source in arguments.files:
        frame = pd.DataFrame(dict(zip(("text", "label"), read_labelled(source), strict=True)))
        for format in arguments.formats:
            write, read = FORMATS[format]
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"data.{format}")
                write(frame, path)
                readers = functools.partial(read_labelled, path), functools.partial(with_pandas, read, path)
                ours, theirs = (1000 * min(timeit.repeat(each, gc.enable, number=1, repeat=3)) for each in readers)
                size = f"{len(read_labelled(path).texts):,} | {path.stat().st_size / 1e6:.1f}"
                print(f"| {Path(source).parent.name} | {format} | {size} | {ours:.0f} | {theirs:.0f} |")


if __name__ == "__main__":
    main()
