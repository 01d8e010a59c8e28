"""Products of packed rows with a weight matrix, on buffers: the pieces that the encoder's ops are made of."""

import threading
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from lightkern.autograd import Parameter, Tensor
from lightkern.device import Device, assume
from lightkern_kernels.encoder_interface import Int8Weights, Weights
from lightkern_kernels.interface import Array

BFLOAT16 = np.dtype(np.uint16)  # how buffers hold it

_packing = threading.Lock()


class Affine(Protocol):
    """A linear layer's matrix and bias, or a LayerNorm's scale and shift."""

    @property
    def weight(self) -> Tensor: ...
    @property
    def bias(self) -> Tensor: ...


class Int8Matrix(Parameter):
    """The weights `values * scales[:, None]`, kept in int8 on a device that `prefers_int8`. Nothing trains them."""

    def __init__(self, values: np.ndarray, scales: np.ndarray, device: Device) -> None:
        Tensor.__init__(self, device.adopt(values), device)
        packed = device.allocate((device.kernels.int8_packed_size(*values.shape),), np.int8)
        device.run(device.kernels.pack_int8, (packed, self.data))
        sums = values.sum(axis=1, dtype=np.int32).astype(np.float32)
        self.weights = Int8Weights(packed, device.upload(scales), device.upload(sums))


def _packed(weight: Tensor) -> Array:
    """A parameter is packed here once. From then on, whatever changes it refreshes the copy in place."""
    if not isinstance(weight, Parameter):
        raise TypeError("a product in bfloat16 needs its weights as a Parameter")
    device = weight.device
    if weight.packed is None:
        with _packing:
            if weight.packed is None:
                packed = device.allocate((device.kernels.packed_size(*weight.shape),), BFLOAT16)
                device.run(device.kernels.pack_weights, (packed, weight.data))  # not again in a replay
                weight.packed = packed
    assume(weight, "packed")
    return weight.packed


class Product:
    """`x @ layer.weight.T` on the `live` rows of the operand `x`, with the layer's bias if `biased`."""

    def __init__(self, x: Array, layer: Affine, live: Array, biased: bool = False) -> None:
        self.x, self.layer, self.live, self.biased = x, layer, live, biased
        self.device = layer.weight.device

    @property
    def weights(self) -> Weights:
        weight = self.layer.weight
        return Weights(weight.data, _packed(weight) if self.x.dtype == BFLOAT16 else self.device.empty((0,), BFLOAT16))

    def forward(self, dtype: DTypeLike) -> Array:
        device, kernels, weight = self.device, self.device.kernels, self.layer.weight
        out = device.empty((len(self.x), len(weight)), dtype)
        bias = self.layer.bias.data if self.biased else self.layer.bias.data[:0]
        if isinstance(weight, Int8Matrix):
            workspace = device.workspace(kernels.int8_workspace_bytes(weight.shape[1]))
            device.launch(kernels.int8_linear_forward, out, workspace, self.x, weight.weights, bias, self.live)
        else:
            device.launch(kernels.linear_forward, out, self.x, self.weights, bias, self.live)
        return out

    def backward(self, grad_out: Array, add_to: Array | None = None) -> tuple[Array, Array | None, Array | None]:
        """The gradients of `x`, as an operand or added to the reals `add_to`; of the weight; and of the bias."""
        device, kernels, weight = self.device, self.device.kernels, self.layer.weight
        size = kernels.linear_workspace_bytes(len(self.x), weight.shape[0], weight.shape[1], self.x.dtype == BFLOAT16)
        workspace, grad_weight, grad_bias = device.workspace(size), None, None
        if weight.requires_grad or (self.biased and self.layer.bias.requires_grad):
            grad_weight = device.empty(weight.shape, weight.dtype)
            grad_bias = device.empty((len(weight) * self.biased,), weight.dtype)
            device.launch(
                kernels.linear_backward_weights, grad_weight, grad_bias, workspace, grad_out, self.x, self.live
            )
        grad_x = device.empty(self.x.shape, self.x.dtype) if add_to is None else add_to
        arguments = grad_x, workspace, grad_out, self.weights, self.live, add_to is not None
        device.launch(kernels.linear_backward_input, *arguments)
        return grad_x, grad_weight, grad_bias
