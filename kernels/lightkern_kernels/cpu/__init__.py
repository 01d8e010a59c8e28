"""Every kernel in Numba, on NumPy arrays. `launching.py` says how one is written, and `simd.py` what with."""

from lightkern_kernels.lookup import kernel_lookup

__getattr__ = kernel_lookup(__name__)
