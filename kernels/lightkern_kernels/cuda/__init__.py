"""Every kernel in CUDA C++: `NAME.cu`, beside its launcher `NAME.py`. They run on CuPy's current card and stream."""

from lightkern_kernels.lookup import kernel_lookup

__getattr__ = kernel_lookup(__name__)
