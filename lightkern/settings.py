"""`TextClassifier`'s settings, and the protocol by which scikit-learn reads and sets them."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, Self

from lightkern.device import Device


@dataclasses.dataclass(eq=False, repr=False)
class Settings:
    """A setting left at None is chosen by the model, from the data. docs/classifier.md describes each."""

    model: str = "bag"
    _: dataclasses.KW_ONLY
    device: str | Device | None = "auto"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    validation_fraction: float = 0.1
    random_state: int | None = 0
    class_weight: str | Mapping[Any, float] | None = None
    abstain_below: float | None = None
    max_length: int | None = None
    precision: str = "auto"
    accumulation: int = 1
    frozen: bool = False

    _estimator_type = "classifier"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **settings: Any) -> Self:
        if unknown := settings.keys() - self.get_params().keys():
            raise ValueError(f"no setting is called {unknown.pop()!r}; there are {', '.join(self.get_params())}")
        vars(self).update(settings)
        return self

    def __repr__(self) -> str:
        defaults = Settings().get_params()
        changed = [f"{name}={value!r}" for name, value in self.get_params().items() if value != defaults[name]]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags  # only scikit-learn calls this

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(multi_label=True),
            input_tags=InputTags(one_d_array=True, two_d_array=False, string=True),
        )

    def _check_settings(self) -> None:
        """As in scikit-learn, settings are checked when they are used, since `set_params` can change them."""
        whole, real = numbers.Integral, numbers.Real
        for name in ("epochs", "batch_size", "max_length", "accumulation"):
            self._check(name, whole, 1, math.inf, "a whole number, at least 1")
        self._check("random_state", whole, 0, math.inf, "a whole number, at least 0")
        self._check("learning_rate", real, math.ulp(0), 1e38, "a number above 0")
        self._check("validation_fraction", real, 0, 1, "at least 0 and below 1")
        self._check_abstention()
        if self.precision not in ("auto", "bfloat16", "float32"):
            raise ValueError(f"precision must be 'auto', 'bfloat16' or 'float32', not {self.precision!r}")
        if self.frozen not in (True, False):
            raise ValueError(f"frozen must be True or False, not {self.frozen!r}")
        if self.frozen and self.model == "bag":
            raise ValueError("frozen needs a pretrained encoder as the model; the bag model has nothing to freeze")

    def _check_abstention(self) -> None:
        self._check("abstain_below", numbers.Real, 0, math.nextafter(1, 2), "a probability, from 0 to 1")

    def _check(self, name: str, kind: type, least: float, below: float, wanted: str) -> None:
        value = getattr(self, name)
        if value is None and name not in ("validation_fraction", "accumulation"):
            return
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= value < below:  # type: ignore[operator]
            raise ValueError(f"{name} must be {wanted}, not {value!r}")
