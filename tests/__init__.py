"""A package, so that `tests/cuda` and `tests/kernels` do not hide the installed `cuda` and `kernels`."""
