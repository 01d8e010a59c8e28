"""The encoder against transformers and sentence-transformers."""

import numpy as np
import pytest
import torch
import transformers

import lightkern as lk
import lightkern.nn.functional as F
from lightkern.models.pretrained.families import Configuration
from tests.encoders.tiny import FAMILIES, TEXTS, reviews, write_model

LABELS = ["a", "b", "c"]
TARGETS = np.array([0, 2, 1, 1, 0])


def open_theirs(name):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, output_loading_info=True)
    assert not model[1]["missing_keys"]
    return model[0].eval(), transformers.AutoTokenizer.from_pretrained(name)


def their_logits(model, tokenizer, texts):
    return model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt")).logits


def open_ours(name, precision="float32"):
    model = lk.load(name, device="cpu").model_
    model.encoder.precision = precision
    return model


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_logits(tmp_path, family, precision, tolerance):
    folder = write_model(tmp_path, family, LABELS)
    expected = their_logits(*open_theirs(folder), TEXTS).detach().numpy()
    np.testing.assert_allclose(open_ours(folder, precision).logits(TEXTS), expected, atol=tolerance)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
def test_gradients_and_twenty_steps(tmp_path, family, precision, tolerance):
    """Both stay in evaluation mode, since their dropout masks would differ."""
    folder = write_model(tmp_path, family, LABELS)
    (theirs, tokenizer), ours = open_theirs(folder), open_ours(folder, precision)
    settings = {"lr": 2e-3, "eps": 1e-6, "weight_decay": 0.1}
    their_optimizer = torch.optim.AdamW(theirs.parameters(), **settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(their_optimizer, lambda t: min((t + 1) / 5, (20 - t) / 15))
    optimizer = lk.optim.AdamW(ours.parameters(), **settings, warmup_steps=5, total_steps=20, max_grad_norm=1.0)

    @lk.record(device="cpu")
    def step(batch, targets):
        optimizer.zero_grad()
        loss = F.cross_entropy(ours.head(ours.encoder(batch)), targets)
        loss.backward()
        optimizer.step()
        return loss

    for number in range(20):
        texts = TEXTS[number % 2 :] + TEXTS[: number % 2]
        their_optimizer.zero_grad()
        expected = torch.nn.functional.cross_entropy(their_logits(theirs, tokenizer, texts), torch.tensor(TARGETS))
        expected.backward()
        assert step(ours.features(texts), TARGETS).item() == pytest.approx(expected.item(), abs=tolerance)
        if number == 0:
            assert_same_gradients(ours, theirs, tolerance)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        their_optimizer.step()
        schedule.step()


def assert_same_gradients(ours, theirs, tolerance):
    configuration = Configuration(ours.origin.config)
    for name, parameter in ours.encoder.named_parameters():
        if parameter.data.size:
            grads = [theirs.base_model.get_parameter(part).grad for part in configuration.tensor_names(name)]
            expected = torch.cat(grads).numpy()
            np.testing.assert_allclose(parameter.grad.numpy(), expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.filterwarnings("ignore:.*cut to the first")
def test_an_export_gives_the_same_probabilities(tmp_path, family, multi_label):
    texts, labels = reviews(300)
    settings = {"epochs": 1, "learning_rate": 1e-3, "max_length": 8, "precision": "float32", "device": "cpu"}
    classifier = lk.TextClassifier(write_model(tmp_path / "base", family), **settings)
    classifier.fit(texts, [[label] for label in labels] if multi_label else labels).export(tmp_path / "out")
    theirs, tokenizer = open_theirs(tmp_path / "out")
    logits = their_logits(theirs, tokenizer, TEXTS).detach()
    assert theirs.config.id2label == {0: "neg", 1: "pos"}
    expected = logits.sigmoid() if multi_label else logits.softmax(1)
    np.testing.assert_allclose(classifier.predict_proba(TEXTS), expected.numpy(), atol=1e-4)


def test_a_mean_pooled_export_gives_the_same_vectors(tmp_path):
    from sentence_transformers import SentenceTransformer

    base = write_model(tmp_path / "base", sentences=True)
    classifier = lk.TextClassifier(base, epochs=1, precision="float32", device="cpu").fit(*reviews(50))
    classifier.export(tmp_path / "out")
    expected = SentenceTransformer(str(tmp_path / "out"), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(classifier.encode(TEXTS), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/all-MiniLM-L6-v2",
    ],
)
@pytest.mark.filterwarnings("ignore:.*cut to the first")
def test_published_encoders(name):
    texts = [*TEXTS, "Ça va très bien,  merci 🙂\n", "A long, long film. " * 200]
    encoder, tokenizer = lk.load_encoder(name, "cpu", precision="float32")
    theirs, their_tokenizer = (
        kind.from_pretrained(name) for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    with lk.no_grad(), torch.no_grad():
        for text, vector in zip(texts, encoder.eval()(tokenizer(texts)).numpy(), strict=True):
            inputs = their_tokenizer(text, truncation=True, max_length=tokenizer.max_length, return_tensors="pt")
            states = theirs(**inputs).last_hidden_state[0]
            np.testing.assert_allclose(vector, states.mean(0) if encoder.mean else states[0], atol=2e-4)
