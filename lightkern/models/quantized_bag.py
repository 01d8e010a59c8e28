"""A bag model in few bytes: the features that matter most, and a few bits for each weight.

Loading unpacks it into an ordinary, smaller table, so it predicts by the same code.
"""

import math
from typing import Any, Self

import numpy as np

from lightkern.device import Device
from lightkern.models.bag import BagModel
from lightkern.models.base import Task
from lightkern.text import tokens
from lightkern.text.features import sum_rows
from lightkern.text.vocabulary import UNKNOWN
from lightkern_kernels.interface import Bags

KEY_BYTES = tokens.KEY_BITS // 8
HEADER_BYTES = 1024  # ample for the names and shapes of its arrays
FEWEST_FEATURES = 100
SCALE_STEPS = 16  # a scale is one byte: its logarithm, in so many steps an octave
SMALLEST_SCALE = 2.0**-7
PIECE_USE = 0.1  # a known word's row holds its pieces, so they are looked up only for unknown words


class QuantizedBagModel(BagModel):
    _packed: tuple[dict[str, Any], dict[str, np.ndarray]]

    @classmethod
    def of(cls, model: BagModel, max_bytes: int, other_bytes: int) -> Self:
        """As much of `model` as a file of `max_bytes` holds beside `other_bytes`."""
        head_bytes = 0 if model.head is None else 2 * math.prod(model.head.shape)
        ranked, fixed = _by_worth(model), other_bytes + HEADER_BYTES + head_bytes + 4 * len(model.bias)
        bits = 8 if fixed + _feature_bytes(model, 8).sum() <= max_bytes else 4
        totals = fixed + _feature_bytes(model, bits)[ranked].cumsum()
        if max_bytes < (least := totals[:FEWEST_FEATURES][-1]):
            raise ValueError(f"this model does not fit in {max_bytes:,} bytes; give max_bytes of at least {least:,}")
        packed = _pack(model, np.sort(ranked[totals <= max_bytes]), bits)
        return cls.restore(*packed, len(model.bias), model.table.device)

    def extend(self, texts: list[str], task: Task) -> Bags:
        raise ValueError("a quantized model cannot be trained further; train the original, and quantize it again")

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self._packed

    @classmethod
    def restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], outputs: int, device: Device) -> Self:
        keys, codes, bits = arrays["keys"], arrays["codes"], config["bits"]
        if any(arrays[name].dtype != np.uint8 for name in ("keys", "scales", "codes")) or bits not in (4, 8):
            raise ValueError("its keys, scales and codes must be bytes, with 4 or 8 bits a weight")
        width = len(arrays["head"]) if "head" in arrays else outputs
        shapes = keys.shape, codes.shape, arrays["steps"].shape
        if shapes != ((len(keys), KEY_BYTES), (len(keys), math.ceil(width * bits / 8)), (len(keys),)):
            raise ValueError("its keys, codes and steps do not fit each other")
        plain = {
            "keys": np.pad(keys, ((0, 0), (0, 8 - KEY_BYTES))).view("<u8")[:, 0],
            "scales": _decode_scales(arrays["scales"]),
            "table": _decode_rows(codes, arrays["steps"], bits, width),
        }
        if "head" in arrays:
            plain["head"] = arrays["head"].astype(np.float32)
        model = super().restore(config, arrays | plain, outputs, device)
        model._packed = config, arrays
        return model


def _feature_bytes(model: BagModel, bits: int) -> np.ndarray:
    """Its key, scale, step and codes; and a word's spelling."""
    sizes = np.full(len(model.vocabulary), KEY_BYTES + 1 + 2 + math.ceil(model.table.shape[1] * bits / 8))
    words, ids = model.vocabulary.words()
    np.add.at(sizes, ids, [len(word.encode("utf-8", "surrogatepass")) + 1 for word in words])
    return sizes


def _frequencies(model: BagModel) -> np.ndarray:
    """How often each feature is looked up, roughly. A vocabulary lists the commonest first, and Zipf's law holds."""
    is_piece = model.vocabulary.kinds == tokens.PIECE
    return np.where(is_piece, PIECE_USE, 1) / np.where(is_piece, is_piece.cumsum(), (~is_piece).cumsum())


def _by_worth(model: BagModel) -> np.ndarray:
    """The features, from UNKNOWN and then those that move the logits most, and most often."""
    rows = model.folded().rows[:, :-1]
    worth = np.einsum("ij,ij->i", rows, rows) * _frequencies(model)
    worth[UNKNOWN] = np.inf
    return np.argsort(-worth, kind="stable")


def _pack(model: BagModel, kept: np.ndarray, bits: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A word's row and scale take over what its pieces lose, to pruning or to rounding."""
    vocabulary, folded = model.vocabulary.subset(kept), model.folded()
    rows, squares = folded.rows[kept, :-1], folded.rows[kept, -1]
    squares[UNKNOWN] = _unknown_square(model, kept)
    scale_codes, codes, steps = _encode(rows, squares, bits)
    if vocabulary.has_pieces:
        scales = _decode_scales(scale_codes)[:, None]
        rows -= sum_rows(_decode_rows(codes, steps, bits, rows.shape[1]) * scales, vocabulary.pieces)
        own_squares = squares - sum_rows(np.square(scales), vocabulary.pieces)[:, 0]
        scale_codes, codes, steps = _encode(rows, own_squares.clip(squares / 256), bits)
    arrays = {
        "keys": vocabulary.keys.astype("<u8")[:, None].view(np.uint8)[:, :KEY_BYTES].copy(),
        "spellings": np.frombuffer(vocabulary.spellings.encode("utf-8", "surrogatepass"), np.uint8),
        "scales": scale_codes,
        "codes": codes,
        "steps": steps,
        "bias": folded.bias,
    }
    if folded.head is not None:
        arrays["head"] = folded.head.astype(np.float16)
    return {"tokenizer": tokens.VERSION, "pieces": vocabulary.has_pieces, "bits": bits}, arrays


def _unknown_square(model: BagModel, kept: np.ndarray) -> float:
    """A pruned word or pair counts as UNKNOWN from now on. Their mean square keeps a text's length as it was."""
    frequencies = _frequencies(model) * (model.vocabulary.kinds != tokens.PIECE)
    frequencies[kept[1:]] = 0
    return float(np.average(model.squares, weights=frequencies))


def _encode(scaled_rows: np.ndarray, squares: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scales' codes; each weight as a whole number of its row's step; and the steps. At 4 bits a byte holds two
    weights, the first in its low half."""
    scale_codes = np.rint(SCALE_STEPS * np.log2(np.sqrt(squares) / SMALLEST_SCALE)).clip(0, 255).astype(np.uint8)
    rows, most = scaled_rows / _decode_scales(scale_codes)[:, None], 2 ** (bits - 1) - 1
    steps = (np.abs(rows).max(axis=1) / most).clip(1e-7, 6e4).astype(np.float16)
    codes = (np.rint(rows / steps[:, None]).clip(-most, most) + most).astype(np.uint8)
    if bits == 4:
        codes = np.pad(codes, ((0, 0), (0, rows.shape[1] % 2)))
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return scale_codes, codes, steps


def _decode_scales(codes: np.ndarray) -> np.ndarray:
    return (SMALLEST_SCALE * np.exp2(codes / SCALE_STEPS)).astype(np.float32)


def _decode_rows(codes: np.ndarray, steps: np.ndarray, bits: int, width: int) -> np.ndarray:
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), -1)[:, :width]
    return (codes - np.float32(2 ** (bits - 1) - 1)) * steps.astype(np.float32)[:, None]
