"""A small data set, and ways to write and read it."""

import csv
import functools
import gzip
import io

from lightkern.text.files.options import FileOptions
from lightkern.text.files.reader import Reader

LABELS = ["NA", "None", "007", "-1"] * 3
TEXTS = [f'Café number {n}, it\'s "fine"; really' for n in range(len(LABELS))]
ROWS = [list(row) for row in zip(TEXTS, LABELS, strict=True)]
HEADER = ["text", "label"]

gzipped = functools.partial(gzip.compress, mtime=0)  # the time would give each worker other test names


def delimited(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def texts_of(path, **options):
    return Reader(path, FileOptions(**options), labelled=False).read().texts


CLEAN = delimited([HEADER, *ROWS])
