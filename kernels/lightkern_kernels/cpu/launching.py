"""How a CPU kernel is written, launched and captured.

    @kernel()
    def double(part, out, x):
        for i in range(*share(part, len(out))):
            out[i] = 2 * x[i]

`double(out, x)` then runs the body once for each part, as a GPU runs blocks, on as many threads as the work
pays for. The result must not depend on the number of parts. A body cannot allocate.
"""

import contextvars
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lightkern_kernels.cpu.compiling import OPTIONS, cached, helper
from lightkern_kernels.cpu.team import ARGUMENTS, ENTRY, ENTRY_TYPE, LENGTH, PARTS, run_commands, thread_count

Part = tuple[int, int]  # which one, of how many
Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., None])

WORK_OF_A_PART = 32_768  # a few microseconds of vector arithmetic; less is not worth handing to another core
MOST_WORDS = 256

# While capturing: the commands and Python calls that would have run.
_captured: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("captured", default=None)


@helper
def share(part: Part, count: int, multiple: int = 1) -> tuple[int, int]:
    """This part's start and stop in `range(count)`. Parts meet at multiples of `multiple`."""
    index, parts = part
    groups = (count + multiple - 1) // multiple
    return min(count, groups * index // parts * multiple), min(count, groups * (index + 1) // parts * multiple)


def kernel(
    work: Callable[..., int] = lambda out, *_: out.size, parts_a_thread: int = 1
) -> Callable[[Callable[Concatenate[Part, Arguments], None]], Callable[Arguments, None]]:
    """Compile a kernel. `work(*arguments)` estimates how many elements it handles; 0 keeps it in one part.

    More `parts_a_thread` even out a long kernel whose parts take unequal time.
    """

    def decorate(body: Callable[..., None]) -> Callable[..., None]:
        pack = _packer(body)

        @functools.wraps(body)
        def start(*arguments: Any) -> None:
            words = np.empty(MOST_WORDS, np.int64)
            command = words[: pack(words, *arguments)]
            threads = thread_count()
            most = threads * parts_a_thread if threads > 1 else 1
            command[PARTS] = parts = max(1, min(most, work(*arguments) // WORK_OF_A_PART))
            if (captured := _captured.get()) is not None:
                captured.append(command)
            else:
                run_commands(command, parts)

        signature = inspect.signature(body)
        start.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])  # type: ignore[attr-defined]
        return launcher(start)

    return decorate


def launcher(function: Function) -> Function:
    """Mark a function that touches data only through kernels and `in_python`, so a replay needs only those.

    Any other function that is launched, such as a reference kernel, is called again by each replay.
    """
    function.is_launcher = True  # type: ignore[attr-defined]
    return function


def in_python(function: Callable[..., object], *arguments: Any) -> None:
    """Call a library from a launcher."""
    if (captured := _captured.get()) is not None:
        captured.append(functools.partial(function, *arguments))
    else:
        function(*arguments)


def capture(launches: Sequence[tuple[Callable[..., None], tuple[Any, ...]]]) -> Callable[[int], None]:
    """The CPU's counterpart of a CUDA graph: a function that runs all the launches a number of times."""
    captured: list[Any] = []
    token = _captured.set(captured)
    try:
        for function, arguments in launches:
            if hasattr(function, "is_launcher"):
                function(*arguments)
            else:
                in_python(function, *arguments)
    finally:
        _captured.reset(token)

    stages: list[Callable[..., None]] = []
    for is_python, group in itertools.groupby(captured, callable):
        items = list(group)
        if is_python:
            stages += items
        else:
            stages.append(functools.partial(run_commands, np.concatenate(items), max(int(c[PARTS]) for c in items)))
    if len(stages) == 1 and not callable(captured[0]):
        return stages[0]

    def graph(times: int) -> None:
        for _ in range(times):
            for stage in stages:
                stage()

    return graph


def _packer(body: Callable[..., None]) -> Any:
    """Compile `pack(words, *arguments)`, which writes the command that runs `body` and returns its length."""
    # Without Numba's runtime an array is a plain address and shape, which stay valid in a stored command.
    compiled = numba.njit(**OPTIONS, no_cpython_wrapper=True, _nrt=False)(body)

    @intrinsic
    def store(typing: Any, words: Any, arguments: Any) -> Any:
        part_type = numba.typeof((0, 1))
        call = typing.resolve_function_type(types.Dispatcher(compiled), (part_type, *arguments), {})
        result = compiled.overloads[call.args]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            entry = ir.Function(builder.module, ENTRY_TYPE, f"entry.{result.fndesc.mangled_name}")
            inside = ir.IRBuilder(entry.append_basic_block())
            stored = inside.load(inside.inttoptr(entry.args[0], values[1].type.as_pointer()))
            passed = [context.make_tuple(inside, part_type, entry.args[1:]), *cgutils.unpack_tuple(inside, stored)]
            status, _ = context.call_internal_no_propagate(inside, result.fndesc, call, passed)
            inside.ret(inside.zext(status.is_error, ir.IntType(32)))

            word = ir.IntType(64)
            length = ARGUMENTS + (context.get_abi_sizeof(values[1].type) + 7) // 8
            if length > MOST_WORDS:
                raise TypeError(f"{body.__name__} has too many arguments")
            command = context.make_array(words)(context, builder, values[0]).data
            builder.store(word(length), builder.gep(command, [word(LENGTH)]))
            builder.store(builder.ptrtoint(entry, word), builder.gep(command, [word(ENTRY)]))
            builder.store(values[1], builder.bitcast(builder.gep(command, [word(ARGUMENTS)]), stored.type.as_pointer()))
            return word(length)

        return types.int64(words, arguments), generate

    def pack(words: np.ndarray, *arguments: Any) -> int:
        return store(words, arguments)

    pack.__qualname__ = f"pack.{body.__module__}.{body.__name__}"  # the symbol's name, so it must be distinct
    return cached(numba.njit(no_cfunc_wrapper=True, _nrt=False)(pack), body)
