"""Every kernel in plain NumPy, also in float64: the specification that the other backends are tested against."""

from lightkern_kernels.lookup import kernel_lookup

__getattr__ = kernel_lookup(__name__)
