"""Generated texts: a few words of a topic among words that all topics share."""

import numpy as np

TOPICS = [f"topic {number}" for number in range(100)]
_LETTERS = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (1000, 6))
WORDS = np.array(["".join(letters) for letters in _LETTERS])
SHARED, OWN = WORDS[:200], WORDS[200:].reshape(len(TOPICS), -1)


def _text(rng, topics):
    words = [*rng.choice(SHARED, 4), *(word for topic in topics for word in rng.choice(OWN[topic], 3))]
    return " ".join(rng.permutation(words))


def make_texts(count, classes=3, noise=0.0, seed=0):
    """With probability `noise`, a label is drawn again at random."""
    rng = np.random.default_rng(seed)
    topics = rng.permutation(count) % classes
    labels = np.where(rng.random(count) < noise, rng.integers(classes, size=count), topics)
    return [_text(rng, [topic]) for topic in topics], [TOPICS[label] for label in labels]


def make_multi_label(count, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    topics = [np.flatnonzero(rng.random(classes) < 0.3) for _ in range(count)]
    return [_text(rng, row) for row in topics], [[TOPICS[topic] for topic in row] for row in topics]
