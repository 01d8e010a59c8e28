"""Every kernel of every backend against the reference."""

import numpy as np

from lightkern_kernels import reference


class Workspace:
    """Stands for the scratch that the backend's function `name` asks for."""

    def __init__(self, name, *sizes):
        self.name, self.sizes = name, sizes


def map_arrays(function, value):
    if isinstance(value, tuple):
        members = [map_arrays(function, member) for member in value]
        return value._make(members) if hasattr(value, "_make") else tuple(members)
    return function(value) if hasattr(value, "shape") else value


def run_kernel(device, name, *arguments):
    """Launch a kernel on copies of host arguments, and return all of them as they are afterwards."""
    arguments = tuple(
        np.full(getattr(device.kernels, a.name)(*a.sizes), 255, np.uint8) if isinstance(a, Workspace) else a
        for a in arguments
    )
    buffers = map_arrays(device.upload, arguments)
    device.launch(getattr(device.kernels, name), *buffers)
    return map_arrays(device.download, buffers)


def run_reference(name, *arguments):
    """The same in float64."""
    arguments = tuple(np.empty(0, np.uint8) if isinstance(a, Workspace) else a for a in arguments)
    copies = map_arrays(lambda a: a.astype(np.float64 if a.dtype == np.float32 else a.dtype), arguments)
    with np.errstate(all="ignore"):
        getattr(reference, name)(*copies)
    return copies


def assert_matches_reference(device, name, *arguments, rtol=2e-5, atol=2e-6):
    """Every array but the scratch must match afterwards, so a kernel that changes its inputs fails too."""
    got, expected = run_kernel(device, name, *arguments), run_reference(name, *arguments)
    for argument, mine, theirs in zip(arguments, got, expected, strict=True):
        given, left, right = [], [], []
        map_arrays(given.append, argument)
        map_arrays(left.append, mine)
        map_arrays(right.append, theirs)
        for before, actual, wanted in (
            zip(given, left, right, strict=True) if not isinstance(argument, Workspace) else ()
        ):
            if np.array_equal(wanted, before, equal_nan=True) and np.array_equal(actual, before, equal_nan=True):
                continue  # an input, which may hold NaN where it is spare
            tolerances = {"rtol": rtol, "atol": atol} if actual.dtype.kind == "f" else {"rtol": 0}
            np.testing.assert_allclose(actual, wanted, equal_nan=False, **tolerances)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def blank(*shape, dtype=np.float32):
    """An output that shows if an element is left unwritten."""
    return np.full(shape, np.nan if dtype == np.float32 else 12345, dtype)
