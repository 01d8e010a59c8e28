"""Fast text classifiers on fused CUDA and Numba kernels, without PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from lightkern import nn as nn
    from lightkern import optim as optim
    from lightkern.autograd import Tensor as Tensor
    from lightkern.autograd import no_grad as no_grad
    from lightkern.autograd import tensor as tensor
    from lightkern.bulk import predict_dask as predict_dask
    from lightkern.classifier import TextClassifier as TextClassifier
    from lightkern.classifier import distill as distill
    from lightkern.classifier import load as load
    from lightkern.device import DeviceError as DeviceError
    from lightkern.device import get_device as get_device
    from lightkern.gradcheck import check_gradients as check_gradients
    from lightkern.models.pretrained.reading import load_encoder as load_encoder
    from lightkern.random import manual_seed as manual_seed
    from lightkern.ranks import alone as alone
    from lightkern.replay import record as record
    from lightkern.sources import Files as Files
    from lightkern.text.files.reader import read_labelled as read_labelled
    from lightkern_kernels.interface import Bags as Bags

# Each name is imported at its first use, so that `lightkern --help` does not wait for NumPy.
_HOMES = {
    "Bags": "lightkern_kernels.interface",
    "DeviceError": "lightkern.device",
    "Files": "lightkern.sources",
    "Tensor": "lightkern.autograd",
    "TextClassifier": "lightkern.classifier",
    "alone": "lightkern.ranks",
    "check_gradients": "lightkern.gradcheck",
    "distill": "lightkern.classifier",
    "get_device": "lightkern.device",
    "load": "lightkern.classifier",
    "load_encoder": "lightkern.models.pretrained.reading",
    "manual_seed": "lightkern.random",
    "no_grad": "lightkern.autograd",
    "predict_dask": "lightkern.bulk",
    "read_labelled": "lightkern.text.files.reader",
    "record": "lightkern.replay",
    "tensor": "lightkern.autograd",
}
__all__ = ["nn", "optim", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'lightkern' has no attribute {name!r}")
    importlib.import_module("lightkern.ops")  # gives Tensor its operators
    if name not in _HOMES:
        return importlib.import_module(f"lightkern.{name}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
