"""The `cuda` device."""

from lightkern.device import Device, DeviceError


def open_cuda_device(index: int) -> Device:
    raise DeviceError("the CUDA backend is not written yet; use device='cpu'")
