"""A head is a `Sequential` of a few kinds of layer, which can be described in JSON and built again."""

from typing import Any

from lightkern.device import Device
from lightkern.nn import Dropout, Linear, Module, ReLU, Sequential, Tanh

PLAIN_LAYERS = {"relu": ReLU, "tanh": Tanh}
Description = list[list[Any]]  # a layer is ["relu"], ["tanh"], ["dropout", rate] or ["linear", outputs, has a bias]


def stock_head(layers: tuple[str, ...], dropout: float, width: int, outputs: int) -> Description:
    """From a family's list of layers."""
    kinds: dict[str, list[Any]] = {"dropout": ["dropout", dropout], "relu": ["relu"], "tanh": ["tanh"]}
    return [kinds.get(name, ["linear", width, True]) for name in layers[:-1]] + [["linear", outputs, True]]


def build_head(description: Description, width: int, device: Device) -> Sequential:
    layers: list[Module] = []
    for kind, *settings in description:
        if kind == "linear":
            layers.append(Linear(width, *settings, device=device))
            width = settings[0]
        else:
            layers.append(Dropout(float(*settings)) if kind == "dropout" else PLAIN_LAYERS[kind]())
    return Sequential(*layers)


def describe_head(head: Module) -> Description:
    description: Description = []
    for layer in head.layers if type(head) is Sequential else [head]:
        if type(layer) is Linear:
            description.append(["linear", len(layer.weight), layer.bias is not None])
        elif type(layer) is Dropout:
            description.append(["dropout", layer.p])
        elif type(layer) in PLAIN_LAYERS.values():
            description.append([type(layer).__name__.lower()])
        else:
            raise TypeError(f"a head with a {type(layer).__name__} cannot be saved this way; save its state_dict()")
    return description
