"""All that a classifier has learnt, and how that becomes JSON values and host arrays."""

import importlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lightkern.calibration import Calibration
from lightkern.device import Device, get_device
from lightkern.inputs import Labels
from lightkern.models.base import TextModel
from lightkern.ranks import ALONE, Ranks

Exported = tuple[dict[str, Any], dict[str, np.ndarray]]

# The saved format's name for each kind of model, and its class. A kind's module is imported when it is needed.
MODEL_KINDS = {
    "bag": "lightkern.models.bag:BagModel",
    "quantized-bag": "lightkern.models.quantized_bag:QuantizedBagModel",
    "encoder": "lightkern.models.encoder:EncoderModel",
}


def model_class(kind: str) -> type[TextModel]:
    module, name = MODEL_KINDS[kind].split(":")
    return getattr(importlib.import_module(module), name)


@dataclass
class Fitted:
    """It is replaced whole and never trained in place, so a failed fit loses nothing and threads can share it."""

    kind: str
    model: TextModel
    device: Device
    classes: np.ndarray
    calibration: Calibration
    history: list[dict[str, Any]]
    ranks: Ranks = ALONE  # that trained it, and each hold a copy
    columns: dict[str, str] = field(default_factory=dict)  # the "text" and "label" that were chosen in its files

    def __post_init__(self) -> None:
        self._for_forks = None if self.device.survives_fork else self.export()

    @property
    def multi_label(self) -> bool:
        return self.calibration.thresholds is not None

    def on_cpu(self) -> "Fitted":
        """A copy for a forked child, which cannot reach its parent's GPU."""
        return Fitted.restore(*(self._for_forks or self.export()), get_device("cpu"))

    def export(self) -> Exported:
        model_config, model_arrays = self.model.export()
        config = {
            "kind": self.kind,
            "model": model_config,
            "classes": self.classes.tolist(),
            "class_dtype": self.classes.dtype.str,
            "history": self.history,
        } | ({"columns": self.columns} if self.columns else {})
        arrays = {
            f"calibration.{name}": values for name, values in vars(self.calibration).items() if values is not None
        }
        return config, arrays | {f"model.{name}": values for name, values in model_arrays.items()}

    @classmethod
    def restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], device: Device) -> "Fitted":
        """The inverse of `export`. Raises ValueError, TypeError or KeyError for anything else."""
        if config["kind"] not in MODEL_KINDS:
            raise ValueError(f"its kind of model, {config['kind']!r:.40}, is unknown; upgrade lightkern")
        names, dtype = config["classes"], np.dtype(config["class_dtype"])
        if len(Labels([[name] for name in names], len(names)).classes()) != len(names) or dtype.kind not in "biufUO":
            raise ValueError("its classes are not distinct labels")
        classes = np.array(names, str if dtype.kind == "U" else dtype)
        calibration = Calibration.restore(_group(arrays, "calibration."), len(classes))
        model = model_class(config["kind"]).restore(config["model"], _group(arrays, "model."), len(classes), device)
        history = [dict(entry) for entry in config["history"]]
        columns = dict(config.get("columns", {}))
        return cls(config["kind"], model.eval(), device, classes, calibration, history, columns=columns)


def _group(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
