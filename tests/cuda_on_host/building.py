"""Compile CUDA source with g++, and load it. Builds are kept under `build/`."""

import ctypes
import functools
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "cuda_on_host"

# The sanitizers work only if their library was loaded first (LD_PRELOAD), so its presence is the switch.
SANITIZING = hasattr(ctypes.CDLL(None), "__asan_init")
# AddressSanitizer does not know the fibers' stacks. UBSan still checks the indices of local arrays.
SANITIZER_FLAGS = ("-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "--param=asan-stack=0")
KERNEL_FLAGS = ("-O1", "-fno-strict-aliasing", "-fvisibility=hidden", "-fno-gnu-unique", "-Werror=return-type")


@functools.cache
def header_folders():
    """NVIDIA's headers, which the tests need and the kernels do not. CUDA 12 spreads them over three wheels."""
    from cuda.pathfinder import find_nvidia_header_directory as find

    if not (runtime := find("cudart")):
        return []
    others = [find(package) for package, part in [("nvcc", "crt"), ("cccl", "nv")] if not Path(runtime, part).is_dir()]
    return [runtime, *others] if all(others) else []


@functools.cache
def _environment():
    """All that a build depends on, besides its source and flags."""
    headers = [path.read_text() for path in sorted((HERE / "include").iterdir())]
    return subprocess.check_output(["g++", "--version"], text=True), headers


def _build(source, flags):
    library = CACHE / f"{hashlib.sha256(repr((source, flags, _environment())).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # other test processes see all of it or nothing
            command = ["g++", "-std=c++17", "-shared", "-fPIC", f"-I{HERE / 'include'}", *flags, "-xc++", "-"]
            result = subprocess.run([*command, "-o", f"{folder}/out"], input=source, text=True, capture_output=True)
            if result.returncode:
                raise RuntimeError(f"g++ failed:\n{result.stderr}")
            Path(folder, "out").replace(library)
    return library


@functools.cache
def scheduler():
    library = ctypes.CDLL(_build((HERE / "scheduler.cpp").read_text(), ("-O2",)), ctypes.RTLD_GLOBAL)
    library.run_grid.restype = ctypes.c_char_p
    return library


class Module:
    """The kernels of one source."""

    def __init__(self, code, options):
        self.names = re.findall(r'extern "C" __global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(', code)
        # The one construct that no macro can express.
        code = re.sub(
            r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];",
            r"\1* \2 = static_cast<\1*>(host::dynamic_shared);",
            code,
        )
        exports = "".join(f"EXPORT_KERNEL({name})\n" for name in self.names)
        headers = ["builtins.h", "exports.h", *["wmma_by_header.h"] * ("WMMA_IS_DEFINED" in code)]
        source = "".join(f'#include "{header}"\n' for header in headers) + f"{code}\n{exports}"
        includes = [f"-isystem{folder}" for folder in header_folders()]
        flags = (*KERNEL_FLAGS, *(SANITIZER_FLAGS if SANITIZING else ()), *includes, *options)
        path = _build(source, flags)
        scheduler()
        self.library = ctypes.CDLL(path)
        self.shared_regions = self._find_shared(path)

    def parameters(self, name):
        """The C++ type of each parameter of a kernel."""
        signature = self.library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p
        return re.search(r"= void\((.*)\)\]", signature().decode())[1].split(", ")

    def parameter_size(self, name, index):
        return self.library[f"size_{name}"](index)

    def _find_shared(self, path):
        """The start and size of each `__shared__` variable. Here they are the static variables of functions."""
        listing = subprocess.check_output(["nm", "--print-size", path], text=True)
        anchor = f"run_{self.names[0]}"
        offset = int(re.search(rf"^(\w+) \w+ T {anchor}$", listing, re.MULTILINE)[1], 16)
        base = ctypes.cast(self.library[anchor], ctypes.c_void_p).value - offset
        variables = re.findall(r"^(\w+) (\w+) [bB] _ZZ", listing, re.MULTILINE)
        numbers = [number for start, size in variables for number in (base + int(start, 16), int(size, 16))]
        return (ctypes.c_size_t * (len(numbers) + 2))(*numbers)


load_module = functools.cache(Module)
