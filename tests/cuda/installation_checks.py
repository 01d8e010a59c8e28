"""Run by test_extras.py in a fresh environment, which has one extra and nothing else. It needs no GPU."""

import ctypes
import re
import sys
from pathlib import Path

import cupy
from cuda import pathfinder

from lightkern_kernels.cuda import attention, blas, embedding, optimizer

CUPY_OPTIONS = "--std=c++17", "--device-as-default-execution-space"  # as CuPy adds them


def check_found_in_wheels():
    """A toolkit on the machine must not hide what the extra lacks."""
    paths = [pathfinder.load_nvidia_dynamic_lib(name).abs_path for name in ("nvrtc", "cublas", "cublasLt")]
    paths.append(pathfinder.find_nvidia_header_directory("cudart"))  # CuPy compiles nothing without them
    assert all(Path(path).resolve().is_relative_to(Path(sys.prefix).resolve()) for path in paths), paths


def check_compiling():
    nvrtc = cupy.cuda.nvrtc
    oldest = min(nvrtc.getSupportedArchs())
    for source in (attention.TENSOR_CORES, attention.PLAIN, embedding.SOURCE, optimizer.SOURCE):
        for architecture in (90, 80 if source is attention.TENSOR_CORES else oldest):
            program = nvrtc.createProgram(source.code, "kernels.cu", [], [])
            try:
                nvrtc.compileProgram(program, [*source.options(), *CUPY_OPTIONS, f"-arch=sm_{architecture}"])
            except nvrtc.NVRTCError:
                sys.exit(nvrtc.getProgramLog(program))


def check_cublas_against_its_header():
    folders = [Path(pathfinder.find_nvidia_header_directory(name)) for name in ("cublas", "cudart")]
    header = (folders[0] / "cublas_api.h").read_text() + (folders[1] / "library_types.h").read_text()
    for name, value in vars(blas).items():
        if name.startswith(("CUBLAS_", "CUDA_")):
            assert int(re.search(rf"\b{name}\s*=\s*(-?\d+)", header)[1]) == value, name

    def c_type(parameter):
        if parameter.startswith("cublasHandle_t*"):
            return ctypes.POINTER(ctypes.c_void_p)
        if re.search(r"\*|Handle_t|Stream_t", parameter):
            return ctypes.c_void_p
        return ctypes.c_size_t if parameter.startswith("size_t") else ctypes.c_int  # the others are enums

    for name, types in blas.SIGNATURES.items():
        parameters = re.search(rf"\b{name}\(([^)]*)\)", header)[1].split(",")
        assert tuple(c_type(parameter.strip()) for parameter in parameters) == types, name


def check_cublas_answers():
    try:
        blas.load().cublasSetMathMode(None, 0)
    except RuntimeError as error:
        assert re.fullmatch("cublasSetMathMode failed: .*not initialized", str(error)), error
    else:
        sys.exit("a null handle was accepted")


if __name__ == "__main__":
    check_found_in_wheels()
    check_compiling()
    check_cublas_against_its_header()
    check_cublas_answers()
