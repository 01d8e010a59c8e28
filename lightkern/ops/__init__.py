"""Ops: each checks its inputs, allocates, launches kernels and registers a backward closure.

Importing this package gives `Tensor` its operators.
"""

from collections.abc import Callable

from lightkern.autograd import Tensor
from lightkern.ops import elementwise, product, reduction
from lightkern_kernels.interface import Operation


def _define_operator(name: str, operation: Operation) -> None:
    setattr(Tensor, f"__{name}__", lambda self, other: elementwise.arithmetic(operation, self, other))
    setattr(Tensor, f"__r{name}__", lambda self, other: elementwise.arithmetic(operation, other, self))


_define_operator("add", Operation.ADD)
_define_operator("sub", Operation.SUBTRACT)
_define_operator("mul", Operation.MULTIPLY)
_define_operator("truediv", Operation.DIVIDE)
_METHODS: dict[str, Callable[..., Tensor]] = {
    "__neg__": lambda self: self * -1,
    "__matmul__": product.matmul,
    "sum": reduction.total,
    "mean": reduction.mean,
    "reshape": reduction.reshape,
}
for _name, _method in _METHODS.items():
    setattr(Tensor, _name, _method)
