"""TextClassifier with the bag model, on small generated data."""

import multiprocessing
import pickle
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lightkern as lk
from lightkern.classifier import NotFittedError
from lightkern.inputs import MOST_CHARACTERS, MOST_CLASSES
from lightkern.stepping import DivergedError
from tests.topics import TOPICS, make_multi_label, make_texts


def classifier(**settings):
    return lk.TextClassifier(**{"device": "cpu", **settings})


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(*make_texts(600))


def test_it_learns_on_every_device_and_they_agree(device):
    settings = {"epochs": 2, "batch_size": 40, "validation_fraction": 0.2}
    texts, labels = make_texts(160)
    model, reference = (classifier(device=on, **settings).fit(texts, labels) for on in (device, "numpy"))
    unseen, answers = make_texts(100, seed=1)
    assert model.score(unseen, answers) > 0.9
    np.testing.assert_allclose(model.predict_proba(unseen), reference.predict_proba(unseen), atol=2e-3)


@pytest.mark.parametrize("classes", [2, 3, 40])
def test_any_number_of_classes(classes):
    model = classifier().fit(*make_texts(30 * classes, classes))
    texts, labels = make_texts(200, classes, seed=1)
    probabilities = model.predict_proba(texts)
    assert model.score(texts, labels) > 0.9
    assert probabilities.shape == (200, classes)
    assert model.classes_[probabilities.argmax(axis=1)].tolist() == model.predict(texts).tolist()


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        (["a", "NA", "007"], object),
        ([-1, 7, 3], np.int64),
        ([True, False], bool),
        ([0.5, 2.0], float),
        ([2**70, 1], object),
    ],
)
def test_labels_come_back_with_their_type(names, dtype, tmp_path):
    texts, labels = make_texts(90, len(names))
    labels = [names[TOPICS.index(label)] for label in labels]
    model = classifier().fit(texts, labels)
    model.save(tmp_path)
    for predicted in (model.predict(texts), lk.load(tmp_path, "cpu").predict(texts)):
        assert predicted.dtype == dtype
        assert [(type(x), x) for x in predicted.tolist()] == [(type(x), x) for x in labels]


def test_columns_of_every_library_give_the_same_model():
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    texts, labels = make_texts(90)
    expected = classifier().fit(texts, labels).predict_proba(texts)
    shuffled_index = lambda values: pandas.Series(values, index=range(90, 0, -1))  # noqa: E731
    categories = lambda values: pandas.Series(values, dtype="category")  # noqa: E731
    for column in (
        tuple,
        iter,
        np.array,
        shuffled_index,
        categories,
        polars.Series,
        pandas.DataFrame,
        polars.DataFrame,
    ):
        model = classifier().fit(column(texts), column(labels))
        np.testing.assert_array_equal(model.predict_proba(column(texts)), expected)
        assert model.classes_.tolist() == sorted(set(labels))
    assert classifier().fit(texts, np.arange(90, dtype=np.uint8) % 2).predict(texts).dtype == np.uint8


def test_whitespace_and_canonical_forms_do_not_matter(fitted):
    probabilities = fitted.predict_proba(["good\nfilm", "good film", "good film\n"])
    np.testing.assert_array_equal(probabilities, probabilities[[0, 0, 0]])
    model = classifier().fit(["café crème", "thé glacé", "한국어", "Ångström"], [0, 1, 2, 3])
    for text in ("crème", "한국어", "ångström"):
        forms = model.predict_proba([unicodedata.normalize(form, text) for form in ("NFC", "NFD")])
        np.testing.assert_array_equal(forms[0], forms[1])
        assert forms.max() > 0.3


def test_every_string_gets_a_prediction(fitted):
    texts = ["", " ", "\0", "\ud800", "🙂" * 50, "x" * 1_000_000, "ab " * 3_400_000]
    probabilities = fitted.predict_proba(texts)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, equal_nan=False)
    assert fitted.predict([]).shape == (0,)
    assert fitted.predict_proba([]).shape == (0, 3)
    assert fitted.encode(texts[:5]).shape[0] == 5


@pytest.mark.parametrize("first_letter", ["一", "ぁ", "ก"])
def test_scripts_without_spaces(first_letter):
    def make(count, seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=count)
        # Both classes use the same letters equally, so only their order tells them apart.
        codes = [
            [*rng.integers(4, 40, 9), *([0, 1, 2] if label else [2, 1, 0]), *rng.integers(4, 40, 9)] for label in labels
        ]
        return ["".join(chr(ord(first_letter) + code) for code in row) for row in codes], labels

    assert classifier().fit(*make(300, 0)).score(*make(200, 1)) > 0.95


def test_rows_sorted_by_label_train_as_well():
    texts, labels = make_texts(900, noise=0.2)
    order, unseen = np.argsort(labels), make_texts(1000, seed=1)
    by_label = classifier().fit(np.array(texts)[order], np.array(labels)[order])
    assert by_label.score(*unseen) > classifier().fit(texts, labels).score(*unseen) - 0.03


def test_the_seed_decides_the_model_and_leaves_the_shared_generator_alone():
    texts, labels = make_texts(400, 12)
    before = lk.nn.Linear(2, 2, device="cpu").weight.numpy()
    lk.manual_seed(0)
    first, again, other = (classifier(random_state=seed).fit(texts, labels).predict_proba(texts) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    np.testing.assert_array_equal(lk.nn.Linear(2, 2, device="cpu").weight.numpy(), before)


def test_several_labels_a_text():
    model = classifier().fit(*make_multi_label(900))
    texts, labels = make_multi_label(200, seed=1)
    predicted, probabilities = model.predict(texts), model.predict_proba(texts)
    assert model.multi_label_ and model.score(texts, labels) > 0.85
    assert predicted == [model.classes_[row >= model.thresholds_].tolist() for row in probabilities]
    assert [] in predicted and max(map(len, predicted)) > 1
    assert model.evaluate(texts, labels).macro_f1 > 0.9


def test_weights_decide_a_contested_text():
    texts, labels = ["same text"] * 40, ["a"] * 30 + ["b"] * 10

    def share_of_b(sample_weight=None, **settings):
        model = classifier(validation_fraction=0, **settings).fit(texts, labels, sample_weight)
        return model.predict_proba(texts[:1])[0, 1]

    assert share_of_b() < 0.35 < share_of_b(class_weight="balanced") < 0.65
    assert share_of_b([1] * 30 + [9] * 10) == pytest.approx(share_of_b(class_weight={"b": 9}))
    assert share_of_b(class_weight={"b": 9}) > 0.65


def test_a_weight_of_zero_is_the_same_as_leaving_the_row_out():
    texts, labels = make_texts(300)
    padded = classifier().fit([*texts, "stray words"], [*labels, labels[0]], [2] * 300 + [0])
    np.testing.assert_array_equal(padded.predict_proba(texts), classifier().fit(texts, labels).predict_proba(texts))


def test_probabilities_are_calibrated_on_noisy_labels():
    model = classifier().fit(*make_texts(5000, noise=0.3))
    report = model.evaluate(*make_texts(4000, noise=0.3, seed=1))
    assert 0.7 < report.accuracy < 0.85
    assert report.calibration_error < 0.06


def test_top_k_and_abstaining(fitted):
    texts = [*make_texts(5, seed=1)[0], ""]
    labels, probabilities = fitted.top_k(texts, 2)
    np.testing.assert_array_equal(probabilities, -np.sort(-fitted.predict_proba(texts))[:, :2])
    assert labels[:, 0].tolist() == fitted.predict(texts).tolist()
    assert fitted.top_k(texts, 99)[0].shape == (6, 3)
    careful = pickle.loads(pickle.dumps(fitted)).set_params(abstain_below=0.6)
    assert careful.predict(texts).tolist() == [*labels[:5, 0], None]
    assert careful.score(texts, labels[:, 0]) == 5 / 6


def test_encode_puts_a_topic_together(fitted):
    texts, labels = make_texts(60, seed=1)
    vectors, same = fitted.encode(texts), np.equal.outer(labels, labels)
    assert vectors.dtype == np.float32
    assert (vectors @ vectors.T)[same].mean() > (vectors @ vectors.T)[~same].mean() + 0.2


def test_partial_fit_takes_new_words_and_keeps_old_ones():
    texts, labels = make_texts(300)
    model = classifier().partial_fit(texts, labels, classes=[*TOPICS[:3], "late"])
    epochs = len(model.history_)
    model.partial_fit(["zzyzx quux", "quux", "plugh"] * 10, ["late", "late", TOPICS[0]] * 10)
    assert model.predict(["quux", "plugh"]).tolist() == ["late", TOPICS[0]]
    assert model.score(texts, labels) > 0.9
    assert [entry["epoch"] for entry in model.history_] == list(range(1, len(model.history_) + 1))
    assert len(model.history_) > epochs
    with pytest.raises(ValueError, match="'unheard' is not one of"):
        model.partial_fit(["a"], ["unheard"])


def test_small_updates_do_not_undo_what_was_learnt():
    model, unseen = classifier().fit(*make_texts(1600, 40)), make_texts(400, 40, seed=1)
    before, head = model.score(*unseen), model.model_.head.numpy()
    for seed in range(2, 12):
        model.partial_fit(*make_texts(5, 5, seed=seed))
    assert model.score(*unseen) >= before - 0.005
    np.testing.assert_array_equal(model.model_.head.numpy(), head)


def test_partial_fit_takes_a_single_label_of_lists():
    assert classifier().partial_fit(["a", "b"], [["x"], []], classes=["x"]).classes_.tolist() == ["x"]


def test_a_batch_larger_than_the_data_is_the_whole_data():
    texts, labels = make_texts(6)
    whole, larger = (classifier(batch_size=size).fit(texts, labels).predict_proba(texts) for size in (6, 256))
    np.testing.assert_array_equal(whole, larger)


def test_copies_of_a_text_do_not_flatter_the_validation():
    texts, labels = make_texts(600, noise=1.0)
    history = classifier().fit(texts * 3, labels * 3).history_
    assert max(entry.get("validation_accuracy", 0) for entry in history) < 0.6
    texts, labels = make_texts(200)
    wrong = [TOPICS[(TOPICS.index(labels[0]) + 1) % 3], *labels[1:]]
    assert [suspect.position for suspect in classifier().find_mislabelled(texts * 2, wrong * 2)[:2]] == [0, 200]


def test_hundreds_of_classes_are_told_apart_by_rare_words():
    rng = np.random.default_rng(0)
    common = [f"w{rank}" for rank in range(300)]

    def texts():
        ranks = (300 ** rng.random((600, 25)) - 1).astype(int)
        return [" ".join([f"{label * 7919:x}z", *(common[rank] for rank in row)]) for label, row in enumerate(ranks)]

    model = classifier().fit(texts() + texts(), [*range(600)] * 2)
    assert model.score(texts(), range(600)) > 0.9


def test_one_text_gets_what_it_gets_in_a_batch(fitted):
    texts = [*make_texts(5)[0], "", "ᚠᚢᚦ unseen letters", make_texts(1)[0][0][1:] + "ꙮ"]
    alone = np.concatenate([fitted.predict_proba([text]) for text in texts])
    np.testing.assert_array_equal(alone, fitted.predict_proba(texts))


@pytest.mark.parametrize("holder", [list, np.array, iter])
def test_results_are_the_same_in_several_chunks(fitted, monkeypatch, holder):
    texts = make_texts(25)[0]
    whole = fitted.predict_proba(texts), fitted.encode(texts)
    monkeypatch.setattr(type(fitted.model_), "texts_a_call", 7)
    np.testing.assert_equal((fitted.predict_proba(holder(texts)), fitted.encode(holder(texts))), whole)


def test_labels_to_judge_by_are_checked(fitted):
    for judge in (fitted.score, fitted.evaluate):
        with pytest.raises(TypeError, match="of type int, but the model's classes of type str"):
            judge(["a", "b"], [0, 1])
        for missing in (None, float("nan")):
            with pytest.raises(ValueError, match="none missing"):
                judge(["a"], [missing])
    with pytest.raises(ValueError, match=r"must be \[texts, 3\]"):
        fitted.decide([[0.2, 0.8]])
    assert fitted.decide([[0.2, 0.7, 0.1]]).tolist() == [TOPICS[1]]


def test_swapped_texts_and_labels_give_a_warning():
    texts, labels = make_texts(100)
    with pytest.warns(UserWarning, match="do the texts come first"):
        classifier(epochs=1).fit(labels, texts)


@pytest.mark.parametrize("classes", [3, 20])
@pytest.mark.parametrize("batch_size", [None, 1000])
def test_divergence_is_an_error_that_loses_nothing(classes, batch_size):
    texts, labels = make_texts(200, classes)
    model = classifier().fit(texts, labels)
    before = model.predict_proba(texts)
    model.set_params(learning_rate=1e30, batch_size=batch_size, epochs=1)
    for train in (model.fit, model.partial_fit):
        with pytest.raises(DivergedError, match=r"step \d+ of epoch 1: lower the learning rate"):
            train(texts, labels)
        np.testing.assert_array_equal(model.predict_proba(texts), before)


@pytest.mark.parametrize(
    ("texts", "labels", "error", "message"),
    [
        ("one text", [0], TypeError, "put a single one in a list"),
        (["a", None], [0, 1], TypeError, r"texts\[1\] is NoneType"),
        (["a", b"b"], [0, 1], TypeError, r"texts\[1\] is bytes"),
        ([], [], ValueError, "no texts"),
        (["a", "b"], [0], ValueError, "2 texts but 1 labels"),
        (["a", "b"], "01", TypeError, "labels must be a list"),
        (["a", "b"], [1, 1], ValueError, "at least two classes"),
        (["a", "b"], ["x", None], ValueError, "a label is None"),
        (["a", "b"], [1.0, float("nan")], ValueError, "a label is nan"),
        (["a", "b"], [1, "1"], TypeError, "mix int and str"),
        (["a", "b"], [["x"], "y"], TypeError, "make every row a list"),
        (["a", "b"], [[0, 1, 0], [1, 0, 0]], ValueError, "rows of 0 and 1"),
        (["a", "b"], [[0, 1], [1, 0]], ValueError, "rows of 0 and 1"),
        (["a", "b"], np.eye(2), ValueError, "list of labels for each text"),
    ],
)
def test_bad_data_is_refused(texts, labels, error, message):
    with pytest.raises(error, match=message):
        classifier().fit(texts, labels)


def test_limits(fitted):
    with pytest.raises(ValueError, match=r"texts\[1\] has .* past the limit"):
        fitted.predict(["", "x" * (MOST_CHARACTERS + 1)])
    with pytest.raises(ValueError, match="classes, past the limit"):
        classifier().fit(["a"] * (MOST_CLASSES + 1), range(MOST_CLASSES + 1))


@pytest.mark.parametrize(
    "setting",
    [
        {"epochs": 0},
        {"epochs": 2.5},
        {"batch_size": -1},
        {"learning_rate": float("nan")},
        {"validation_fraction": 1},
        {"random_state": -1},
        {"class_weight": "even"},
        {"class_weight": {"c": 1}},
        {"abstain_below": 50},
        {"precision": "half"},
        {"device": "tpu"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        classifier(**setting).fit(["x", "y"], ["a", "b"])


def test_predicting_needs_a_fit_and_a_list(fitted):
    with pytest.raises(NotFittedError, match="call fit"):
        classifier().predict(["a"])
    assert not hasattr(classifier(), "classes_")
    with pytest.raises(TypeError, match="in a list"):
        fitted.predict("one text")


def test_inside_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn.base import clone, is_classifier
    from sklearn.model_selection import GridSearchCV, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    texts, labels = make_texts(150)
    model = classifier(class_weight={TOPICS[0]: 2})
    assert is_classifier(model) and clone(model).get_params() == model.get_params()
    for scoring in (None, "f1_macro", "roc_auc_ovr"):
        assert cross_val_score(model, texts, labels, cv=3, scoring=scoring).min() > 0.85
    pipeline = make_pipeline(FunctionTransformer(lambda column: [text.upper() for text in column]), classifier())
    search = GridSearchCV(pipeline, {"textclassifier__learning_rate": [1e-12, 0.5]}, cv=2, scoring="neg_log_loss")
    assert search.fit(texts, labels).best_params_ == {"textclassifier__learning_rate": 0.5}
    assert search.predict(texts).tolist() == labels


def test_threads_predict_and_fit_at_once(fitted):
    batches = [make_texts(3000, seed=seed) for seed in range(4)]

    def work(batch):
        return fitted.predict_proba(batch[0]), classifier().fit(*batch).predict_proba(batch[0][:9])

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(work, batches)), list(map(work, batches)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_another_process_gives_the_same_probabilities(fitted, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method} here")
    texts = make_texts(5000, seed=1)[0]
    expected = fitted.predict_proba(texts)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fitted.predict_proba, [texts]).get(120), expected)


def test_a_child_forked_from_a_gpu_predicts_on_the_cpu(monkeypatch):
    from tests.conftest import open_device

    device, (texts, labels) = open_device("cuda-on-host"), make_texts(30)
    model = classifier(device=device, epochs=1, batch_size=30).fit(texts, labels)
    expected = model.predict_proba(texts)
    monkeypatch.setattr(device, "_process", -1)
    np.testing.assert_array_equal(model.predict_proba(texts), expected)
    assert model.model_.parameters()[0].device.name == "cpu"


def test_nothing_is_printed_off_a_terminal(capfd):
    classifier().fit(*make_texts(100)).predict(["a"] * 60_000)
    assert capfd.readouterr() == ("", "")
