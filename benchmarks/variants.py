"""The ways in which each piece of work is timed: a name, and options for `own_work` or `torch_work`."""

from typing import Any, NamedTuple

Variants = dict[str, dict[str, dict[str, Any]]]

OWN: Variants = {
    "gather": {"fused": {}, "fused, ragged": {"ragged": True}, "unfused": {"fused": False}},
    "scatter": {"fused": {}, "fused, ragged": {"ragged": True}, "unfused": {"fused": False}},
    "bce": {"fused": {}},
    "step": {
        "fused": {},
        "exact Adam": {"lazy": False},
        "unfused": {"fused": False},
        "not replayed": {"replayed": False},
    },
}

TORCH_EAGER: Variants = {
    "gather": {"mean": {"formula": "mean"}, "weighted sum": {"formula": "sum"}},
    "scatter": {"index_add": {}},
    "bce": {"no autograd": {}},
    "step": {"fused Adam": {}, "sparse Adam": {"sparse": True}},
}
# Sparse Adam reads a size back from the card, which a graph cannot do.
TORCH_GRAPHED = TORCH_EAGER | {"step": {"fused Adam": {}}}
# The compiler cannot see into EmbeddingBag, but fuses the padded formula.
TORCH_COMPILED = TORCH_EAGER | {"gather": {"padded": {"formula": "padded"}}, "step": {"padded": {"padded": True}}}


class Mode(NamedTuple):
    """How PyTorch runs."""

    compiled: bool = False
    graphed: bool = False

    @property
    def name(self) -> str:
        return f"PyTorch {'compiled' if self.compiled else 'eager'}{' with graphs' * self.graphed}"

    @property
    def variants(self) -> Variants:
        return TORCH_COMPILED if self.compiled else TORCH_GRAPHED if self.graphed else TORCH_EAGER


EAGER = Mode()
