import pytest

import lightkern as lk
from tests.encoders import tiny
from tests.topics import make_multi_label, make_texts


def topics(kind, count, seed=0):
    """For each form of the bag model: rows that are the logits, a head, several labels, and no pieces of words."""
    if kind == "multi-label":
        return make_multi_label(count, seed=seed)
    texts, labels = make_texts(count, 12 if kind == "head" else 3, seed=seed)
    return [" ".join([text] * 13) for text in texts] if kind == "long" else texts, labels


@pytest.fixture(scope="package", params=["direct", "head", "multi-label", "long"])
def bag(request):
    """A model, and texts and labels that it has not seen."""
    return lk.TextClassifier().fit(*topics(request.param, 600)), *topics(request.param, 200, seed=1)


@pytest.fixture(scope="package")
def encoder(tmp_path_factory):
    folder = tiny.write_model(tmp_path_factory.mktemp("encoder"), sentences=True)
    settings = {"epochs": 6, "learning_rate": 3e-3, "precision": "float32"}
    model = lk.TextClassifier(str(folder), **settings).fit(*tiny.reviews(200))
    assert model.score(*tiny.reviews(50, seed=1)) > 0.95
    return model
