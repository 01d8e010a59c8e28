"""Every kernel compiles with NVRTC, as CuPy would compile it, for each generation of cards, and spills nothing."""

import hashlib
import importlib
import importlib.util
import itertools
import pkgutil
import re
import uuid
from pathlib import Path

import pytest

import lightkern_kernels.cuda
from lightkern_kernels.cuda.launching import FOLDER, Source
from tests.cuda_on_host import require
from tests.cuda_on_host.building import HERE, header_folders

CACHE = Path(__file__).parents[2] / "build" / "nvrtc"
CUPY_OPTIONS = "--std=c++17", "-ftz=true", "--device-as-default-execution-space"
ARCHITECTURES = [75, 90, 120, *(pytest.param(number, marks=pytest.mark.slow) for number in (80, 86, 89, 100))]


def find_sources():
    names = [module.name for module in pkgutil.iter_modules([str(FOLDER)]) if not module.name.startswith("numba")]
    modules = [importlib.import_module(f"{lightkern_kernels.cuda.__name__}.{name}") for name in names]
    return {
        value.path.name: value for module in modules for value in vars(module).values() if isinstance(value, Source)
    }


SOURCES = find_sources()


@pytest.fixture(autouse=True)
def needs_nvrtc():
    require(importlib.util.find_spec("cupy"), 'CuPy and NVRTC: pip install ".[cuda-on-host]"')


def compile_report(code, options, architecture):
    """What ptxas says of each kernel, and then the PTX. It is kept on disk until the source or the compiler changes."""
    from cupy.cuda import nvrtc

    require(architecture in nvrtc.getSupportedArchs(), f"an NVRTC that knows sm_{architecture}")
    options = [*options, *CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    if nvrtc.getVersion() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's cache would skip ptxas, and so its report
    path = CACHE / hashlib.sha256(repr((code, options, nvrtc.getVersion())).encode()).hexdigest()[:24]
    if not path.exists():
        program = nvrtc.createProgram(code, "kernels.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            report = nvrtc.getProgramLog(program) + nvrtc.getPTX(program).decode()
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program), pytrace=False)
        finally:
            nvrtc.destroyProgram(program)
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = CACHE / uuid.uuid4().hex
        unfinished.write_text(report)
        unfinished.replace(path)
    return path.read_text()


def in_local_memory(report):
    """The functions that spill registers, or that keep an array on the stack."""
    usage = re.findall(r"properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert usage and ".entry" in report, report[:1000]
    return [name for name, stack, spills in usage if int(stack) or int(spills)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", SOURCES)
def test_compiles_without_spills(file, architecture):
    source = SOURCES[file]
    if file == "attention.cu":  # never launched on older cards
        architecture = max(architecture, 80)
    for values in itertools.product(*source.variants.values()):
        options = source.options(**dict(zip(source.variants, values, strict=True)))
        report = compile_report(source.code, options, architecture)
        assert not re.findall(r".*\bwarning\b.*", report)
        assert not in_local_memory(report)
        assert not re.findall(r"\b(?:atom|red)\.\S*f(?:16|32|64)", report), "sums would differ from run to run"


@pytest.mark.parametrize(
    "file", ["elementwise.cu", "embedding.cu", "loss.cu", "optimizer.cu", "product.cu", "reduction.cu"]
)
def test_loads_are_16_bytes_wide_and_nothing_is_float64(file):
    report = compile_report(SOURCES[file].code, SOURCES[file].options(), 90)
    assert re.search(r"ld\.global\S*\.v4\.[fbu]32", report)
    assert ".f64" not in report


def with_nvidia_headers(code):
    require(header_folders(), 'the CUDA headers: pip install ".[cuda-on-host]"')
    return compile_report(code, [f"-I{folder}" for folder in header_folders()], 90)


def test_tensor_core_instructions_are_those_of_nvidias_header():
    """The host cannot run wmma.cuh's PTX. It must pass the same registers between the same instructions."""

    def instructions(report):
        names = {}
        found = re.findall(r"(wmma\.\S+)\s([^;]*);", report)
        # An asm statement keeps a sum in its registers, where the compiler takes new ones: a result renames them.
        flow = []
        for name, operands in found:
            groups = [re.findall(r"%\w+", group) for group in re.findall(r"{[^}]*}", operands)]
            written = [] if ".store." in name else groups.pop(0)
            flow.append((name.replace(".shared", ""), [[names[register] for register in group] for group in groups]))
            names |= {register: (len(flow), place) for place, register in enumerate(written)}
        return flow

    code = Source(Path(__file__).with_name("tensor_cores.cu")).code
    ours = compile_report(code, (), 90)
    for moved_to, moved in re.findall(r"mov\.[bf]32\s+(%\w+), (%[fr]\d+);", ours)[::-1]:
        ours = re.sub(rf"{moved_to}\b", moved, ours)
    theirs = with_nvidia_headers((HERE / "include" / "wmma_by_header.h").read_text() + code)
    assert len(instructions(ours)) == 7 and instructions(ours) == instructions(theirs)


def test_rounding_instruction_is_that_of_nvidias_header():
    def operands(report):
        parameters = dict(re.findall(r"ld\.param\.\w+\s+(%\w+), \[(\w+)\]", report))
        name, *registers = re.search(r"(cvt\S+bf16\S+)\s+%\w+, (%\w+), (%\w+);", report).groups()
        return name, [parameters[register] for register in registers]

    kernel = 'extern "C" __global__ void pair({} *out, float low, float high) {{ *out = {}(low, high); }}'
    ours = compile_report(Source("bfloat16.cuh").code + kernel.format("unsigned", "round_pair"), (), 90)
    theirs = with_nvidia_headers("#include <cuda_bf16.h>\n" + kernel.format("__nv_bfloat162", "__floats2bfloat162_rn"))
    assert operands(ours) == operands(theirs)


def test_every_file_has_a_launcher():
    assert set(SOURCES) == {path.name for path in FOLDER.glob("*.cu")}


def test_local_memory_is_noticed():
    code = """extern "C" __global__ void indexes_at_run_time(float* x, int i) {
        float held[64];
        for (int k = 0; k < 64; k++) held[k] = x[k];
        for (int k = 0; k < i; k++) held[int(x[k])] += 1;
        x[0] = held[i];
    }"""
    assert in_local_memory(compile_report(code, (), 90)) == ["indexes_at_run_time"]
