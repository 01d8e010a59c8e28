"""From logits to probabilities that mean what they say, and to a threshold for each of several labels."""

from dataclasses import dataclass, replace

import numpy as np

from lightkern.models.base import Task
from lightkern_kernels.interface import Bags

NEWTON_STEPS = 25
THRESHOLD_OF_F1 = 0.4  # under a half, because a threshold that is too high costs more than one as far too low
LOWEST_THRESHOLD = 0.05  # or a label that cannot be learnt would get its best F1 by being given to every text
FEWEST_POSITIVES = 5  # to choose a label's threshold by; a rarer label keeps its guess
NOISE_RATES = np.geomspace(0.002, 0.9, 48)  # the shares of labels drawn at random that are tried
SHARPENINGS = 1.3 ** np.arange(1, 9)  # and the factors on the logits that go with them
EVIDENCE_OF_NOISE = 4.0  # how much higher the validation labels' log-likelihood must be with noise than without
FEW_PASSES = 32  # of `argmax` over a row cost less than sorting it
GUESS_TEXTS = 60  # a guessed temperature counts as much as one fitted to this many texts


@dataclass(frozen=True)
class Calibration:
    """Probabilities are the softmax of `logits * scale` or, with `thresholds`, the sigmoid of that plus `bias`.

    With a `floor`, each class gets that much first, and the softmax shares out the rest.
    """

    scale: np.ndarray  # like the others, float32 with one entry a class
    bias: np.ndarray
    thresholds: np.ndarray | None
    floor: np.ndarray | None = None

    @classmethod
    def default(cls, classes: int, multi_label: bool) -> "Calibration":
        ones = np.ones(classes, np.float32)
        return cls(ones, 0 * ones, ones / 2 if multi_label else None)

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], classes: int) -> "Calibration":
        """From saved arrays, which may be damaged."""
        if not all(values.shape == (classes,) and np.isfinite(values).all() for values in arrays.values()):
            raise ValueError("its calibration does not fit its classes")
        if (floor := arrays.get("floor")) is not None and not (floor.min() >= 0 and floor.sum() < 1):
            raise ValueError("its calibration's floor is not a part of a probability")
        return cls(arrays["scale"], arrays["bias"], arrays.get("thresholds"), floor)

    @classmethod
    def guess(cls, task: Task, temperature: float) -> "Calibration":
        """Without validation. A rare label's probability seldom reaches a half, so its threshold is lower."""
        plain = cls.default(task.outputs, task.multi_label)
        if not task.multi_label:
            soft = isinstance(task.targets, Bags)  # a teacher's probabilities are learnt as they are
            return plain if soft else replace(plain, scale=plain.scale / np.float32(temperature))
        assert isinstance(task.targets, Bags)
        shares = np.bincount(task.targets.ids, task.targets.weights, task.outputs) / len(task.weights)
        return replace(plain, thresholds=(0.8 * np.sqrt(shares)).clip(0.1, 0.5).astype(np.float32))

    def refined(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "Calibration":
        """A guess, corrected by logits on texts that the model has not seen and their [texts, classes] targets."""
        weights = weights / weights.mean()
        if self.thresholds is None:
            trust = len(logits) / (len(logits) + GUESS_TEXTS)
            return replace(self, scale=self.scale ** (1 - trust) / _temperature(logits, targets, weights) ** trust)
        scale, bias = _platt(logits, targets, weights[:, None])
        thresholds = _thresholds(sigmoid(logits * scale + bias), targets, weights)
        return Calibration(scale, bias, np.where(targets.sum(axis=0) >= FEWEST_POSITIVES, thresholds, self.thresholds))

    def allowing_for_noise(self, logits: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> "Calibration":
        """Where some labels are plain wrong, no text is a sure thing however high its logit, and a temperature alone
        pays for those by doubting all the others. This tries a sharper softmax over a floor, on the same texts."""
        rows, weights = np.arange(len(classes)), weights / weights.mean()
        floors, scaled = NOISE_RATES / len(self.scale), logits * self.scale

        def chances(sharpening: float) -> np.ndarray:
            return softmax(scaled * np.float32(sharpening))[rows, classes]

        best, most, last = self, weights @ np.log(chances(1).clip(1e-30)) + EVIDENCE_OF_NOISE, -np.inf
        for sharpening in SHARPENINGS:
            likelihoods = weights @ np.log(chances(sharpening)[:, None] * (1 - NOISE_RATES) + floors)
            if last >= (last := likelihoods.max()):
                break
            if last > most:
                floor = np.full_like(self.scale, floors[likelihoods.argmax()])
                best, most = replace(self, scale=self.scale * np.float32(sharpening), floor=floor), last
        return best

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        scaled = np.multiply(logits, self.scale, dtype=np.float64)
        if self.thresholds is not None:
            return sigmoid(scaled + self.bias)
        probabilities = softmax(scaled)
        if self.floor is not None:
            probabilities *= 1 - self.floor.sum(dtype=np.float64)
            probabilities += self.floor
        return probabilities


def likeliest(probabilities: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each row's `k` highest values, and those values. Of equal ones the first comes first."""
    if k > FEW_PASSES:
        columns = np.argsort(-probabilities, axis=1, kind="stable")[:, :k].copy()
    else:
        left, columns = probabilities.copy(), np.empty((len(probabilities), min(k, probabilities.shape[1])), np.intp)
        for place in range(columns.shape[1]):
            columns[:, place] = left.argmax(axis=1)
            left[np.arange(len(left)), columns[:, place]] = -1
    return columns, np.take_along_axis(probabilities, columns, axis=1)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = logits - logits.max(axis=1, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.clip(-80)))


def mean_loss(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, multi_label: bool) -> float:
    """The training loss, on the host: a text's cross-entropy, summed over the labels if it can have several."""
    if multi_label:
        losses = (logits.clip(0) + np.log1p(np.exp(-np.abs(logits))) - logits * targets).sum(axis=1)
    else:
        shifted = logits - logits.max(axis=1, keepdims=True)
        losses = np.log(np.exp(shifted).sum(axis=1)) - (shifted * targets).sum(axis=1)
    return float(np.average(losses, weights=weights))


def _temperature(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Minimise the cross-entropy by Newton's method; it is convex in 1 / temperature.

    The targets are softened by one doubt in all the texts, or a few that are all right would make it certain.
    """
    logits, doubt = logits - logits.max(axis=1, keepdims=True), 1 / (len(logits) + 2)
    wanted = weights @ ((1 - doubt) * (logits * targets).sum(axis=1) + doubt * logits.mean(axis=1))
    scale = 1.0
    for _ in range(NEWTON_STEPS):
        powers = np.exp(scale * logits)
        mass, weighted = powers.sum(axis=1), powers * logits
        means = weighted.sum(axis=1) / mass
        curvature = weights @ (np.einsum("ij,ij->i", weighted, logits) / mass - means**2)
        step = float((weights @ means - wanted) / max(curvature, 1e-9))
        before, scale = scale, min(max(scale - step, scale / 2, 0.05), 2 * scale, 50.0)
        if abs(scale - before) < 0.01 * scale:
            break
    return 1 / scale


def _platt(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A logistic regression on each label's logit. A prior holds a rare label near its logit as it is."""
    scale, bias, prior = np.ones(logits.shape[1], np.float32), np.zeros(logits.shape[1], np.float32), 2.0
    for _ in range(NEWTON_STEPS):
        predicted = sigmoid(logits * scale + bias)
        errors, spread = weights * (predicted - targets), weights * predicted * (1 - predicted)
        by_scale, by_bias = (errors * logits).sum(axis=0) + prior * (scale - 1), errors.sum(axis=0) + prior * bias
        c, b, a = ((spread * logits**power).sum(axis=0, dtype=np.float64) for power in range(3))
        a, c = a + prior, c + prior
        steps = np.stack([c * by_scale - b * by_bias, a * by_bias - b * by_scale]) / (a * c - b * b)
        steps /= np.maximum(1, 2 * np.abs(steps).max(axis=0))
        scale, bias = (scale - steps[0]).clip(0.05).astype(np.float32), (bias - steps[1]).astype(np.float32)
        if np.abs(steps).max() < 0.01:
            break
    return scale, bias


def _thresholds(probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """On calibrated probabilities, the threshold that maximises F1 is half of that F1 (Lipton et al., 2014).

    The best F1 varies far less from sample to sample than the threshold at which it happens to be reached. It is
    both measured and worked out from the probabilities alone, and the lower is taken: a best of many is lucky.
    """
    order = np.argsort(-probabilities, axis=0)
    predicted = weights[order].cumsum(axis=0)

    def best_f1(shares: np.ndarray) -> np.ndarray:
        found = (weights[order] * np.take_along_axis(shares, order, axis=0)).cumsum(axis=0)
        return (2 * found / (predicted + found[-1] + 1e-9)).max(axis=0)

    f1 = np.minimum(best_f1(targets), best_f1(probabilities))
    return np.maximum(THRESHOLD_OF_F1 * f1, LOWEST_THRESHOLD).astype(np.float32)
