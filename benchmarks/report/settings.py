"""What a report was asked for, and the sizes that follow from it."""

import dataclasses
import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.report.rows import Skip
from benchmarks.shapes import SIZES, Size

ROOT = Path(__file__).resolve().parents[2]
DISTILBERT = "distilbert/distilbert-base-uncased"
DISTILBERT_SHAPE = {"vocab_size": 30522, "dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072}


@dataclass(frozen=True)
class Scale:
    example: Size
    middling: Size  # for the sweep: past the limits of the kernels' paths for small inputs
    large: Size
    seconds: float  # for one timing
    megabytes: int  # copied for the copy rate, and read to empty the cache
    product_side: int
    most_texts: int | None  # of each split of a data set
    encoder: dict[str, int]  # its shape, if its weights are random
    encoder_epochs: int

    def sizes(self) -> dict[str, Size]:
        return {
            f"{name}, {ids}": dataclasses.replace(size, skewed=ids == "Zipf")
            for name, size in (("example", self.example), ("large", self.large))
            for ids in ("uniform", "Zipf")
        }


FULL = Scale(
    example=dataclasses.replace(SIZES["example"], batch_count=8),
    middling=Size(rows=100_000, batch=2048, mean_tokens=24, logits=2048, batch_count=2),
    large=Size(rows=1_000_000, batch=16_384, mean_tokens=48, logits=1 << 24, batch_count=2),
    seconds=0.2,
    megabytes=1024,
    product_side=8192,
    most_texts=None,
    encoder=DISTILBERT_SHAPE,
    encoder_epochs=5,
)
FULL_ON_CPU = dataclasses.replace(FULL, megabytes=256, product_side=2048)
QUICK = Scale(
    example=dataclasses.replace(SIZES["example"], batch_count=2),
    middling=Size(rows=10_000, batch=160, mean_tokens=24, logits=160, batch_count=2),
    large=Size(rows=20_000, batch=256, mean_tokens=48, logits=1 << 16, batch_count=2),
    seconds=0.01,
    megabytes=16,
    product_side=256,
    most_texts=400,
    encoder={"vocab_size": 2000, "dim": 64, "n_layers": 2, "n_heads": 2, "hidden_dim": 128},
    encoder_epochs=2,
)


@dataclass(frozen=True)
class Settings:
    device: str
    scale: Scale
    data: Path | None
    model: str | None  # a pretrained encoder's folder or name; None for random weights
    scratch: Path  # shared by the parts, and removed at the end

    @property
    def quick(self) -> bool:
        return self.scale.most_texts is not None

    @property
    def system(self) -> str:
        return f"lightkern {self.device}"

    def data_folder(self, name: str) -> Path:
        if self.data is None:
            raise Skip("no --data was given")
        if not (self.data / name).is_dir():
            raise Skip(f"--data has no folder {name}")
        return self.data / name


def example_module(name: str) -> Any:
    """A file of the sentiment example. They import each other by name."""
    if (folder := str(ROOT / "examples" / "sentiment")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)
