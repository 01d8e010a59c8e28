"""Fast text classifiers on fused CUDA and Numba kernels, without PyTorch."""

__version__ = "0.1.0"
