"""An encoder whose matrices are rounded to int8: a quarter of the size, and faster on a CPU that multiplies bytes."""

from typing import Any, NoReturn, Self

import numpy as np

from lightkern.autograd import Parameter
from lightkern.device import Device, Shape, get_device
from lightkern.models.encoder import EncoderModel
from lightkern.ops.operands import Int8Matrix
from lightkern_kernels.encoder_interface import MOST_INT8_INPUTS

SCALES = ".scales"  # ends the name of the array that a matrix's rows are multiplied by


def round_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 values and a scale for each row, which takes its largest weight to 127."""
    scales = np.maximum(np.abs(matrix).max(axis=1) / 127, np.finfo(np.float32).tiny).astype(np.float32)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def _is_rounded(name: str, shape: Shape) -> bool:
    """The layers' matrices and the word table. The rest is small, and some of it is sensitive."""
    return len(shape) == 2 and name.startswith(("encoder.layers.", "encoder.words"))


class Int8EncoderModel(EncoderModel):
    """It only predicts. Where the device has no fast int8 product, it runs the same weights as reals."""

    _rounded: dict[str, np.ndarray]  # the int8 arrays and their scales, as they are saved

    @classmethod
    def from_model(cls, model: EncoderModel) -> Self:
        config, arrays = model.export()
        for name, values in list(arrays.items()):
            if not np.isfinite(values).all():
                raise ValueError(f"cannot quantize a model whose {name} is not finite; train it again")
            if _is_rounded(name, values.shape):
                arrays[name], arrays[name + SCALES] = round_rows(values)
        return cls._restore(config, arrays, model.outputs, model.encoder.device).eval()

    @classmethod
    def _restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], outputs: int, device: Device) -> Self:
        model = super()._restore(config, arrays, outputs, device)
        names = [name for name, p in model.named_parameters() if _is_rounded(name, p.shape)]
        model._rounded = {key: arrays[key] for name in names for key in (name, name + SCALES)}
        for parameter in model.parameters():
            parameter.requires_grad = False
        return model

    @classmethod
    def _read(cls, arrays: dict[str, np.ndarray], name: str, shape: Shape, device: Device) -> np.ndarray | Parameter:
        if not _is_rounded(name, shape):
            return super()._read(arrays, name, shape, device)
        values, scales = arrays[name], arrays[name + SCALES]
        if (values.dtype, values.shape, scales.dtype, scales.shape) != (np.int8, shape, np.float32, shape[:1]):
            raise ValueError(f"its {name} is not {shape} int8 with a float32 scale for each row")
        if not ((scales > 0) & (scales < np.finfo(np.float32).max / 128)).all():
            raise ValueError(f"the scales of its {name} are not positive and finite")
        fits = name != "encoder.words" and shape[1] % 4 == 0 and shape[1] <= MOST_INT8_INPUTS
        if fits and device.kernels.prefers_int8():
            return Int8Matrix(values, scales, device)
        return values * scales[:, None]

    def state_dict(self) -> dict[str, np.ndarray]:
        reals = {name: p.numpy() for name, p in self.named_parameters() if name not in self._rounded}
        return reals | {name: values.copy() for name, values in self._rounded.items()}

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        config, arrays = super().export()
        return config | {"int8": True}, arrays

    def to(self, device: str | Device) -> Self:
        """How the weights are held depends on the device, so they are read again."""
        if (target := get_device(device)) is not self.encoder.device:
            vars(self).update(vars(self._restore(*self.export(), self.outputs, target).train(self.training)))
        return self

    def quantized(self) -> NoReturn:
        raise ValueError("this model is quantized already")

    def extend(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("a quantized model cannot be trained further; train the original, and quantize it again")

    optimizer = load_state_dict = extend

    def export_pretrained(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a quantized model cannot be exported; export the original, or use save")
