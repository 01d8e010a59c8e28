"""An encoder with its matrices in int8."""

import concurrent.futures
import pickle

import numpy as np
import pytest

import lightkern as lk
from lightkern import checkpoint
from lightkern.models.int8 import round_rows
from lightkern.ops.operands import Int8Matrix
from tests.encoders.tiny import FAMILIES, TEXTS, change_tensors, reviews, write_model

QUERY = "model.encoder.layers.0.query.weight"
MANY = TEXTS + reviews(60)[0]


def published(folder, family="bert"):
    return lk.load(write_model(folder / "base", family, ["a", "b", "c"]), device="cpu")


def int8_matrices(classifier):
    return sum(isinstance(parameter, Int8Matrix) for parameter in classifier.model_.parameters())


@pytest.fixture(params=[True, False], ids=["int8 products", "real products"])
def in_int8(request, monkeypatch):
    """Both of the CPU's paths, whatever this processor has."""
    monkeypatch.setattr(lk.get_device("cpu").kernels, "prefers_int8", lambda: request.param)
    return request.param


def test_each_weight_is_within_half_of_its_rows_step():
    matrix = np.random.default_rng(0).standard_normal((4, 50), np.float32) * np.float32([[1], [1e-42], [1e30], [0]])
    values, scales = round_rows(matrix)
    assert (np.abs(values * scales[:, None] - matrix) <= 0.501 * scales[:, None]).all()
    assert np.abs(values).max(axis=1).tolist() == [127, 0, 127, 0]


@pytest.mark.parametrize("family", FAMILIES)
def test_it_predicts_like_the_original_and_leaves_that_alone(tmp_path, family, in_int8):
    original = published(tmp_path, family)
    expected, small = original.predict_proba(MANY), original.quantize()
    assert int8_matrices(small) == 10 * in_int8
    assert 0 < np.abs(small.predict_proba(MANY) - expected).max() < 0.01
    np.testing.assert_allclose(small.encode(MANY), original.encode(MANY), atol=0.1)
    np.testing.assert_array_equal(original.predict_proba(MANY), expected)


def test_it_is_saved_small_and_comes_back_the_same(tmp_path, in_int8):
    original = published(tmp_path)
    small = original.quantize()
    original.save(tmp_path / "original")
    small.save(tmp_path / "small")
    before, after = (checkpoint.load(tmp_path / name)[1] for name in ("original", "small"))
    rounded = [name for name, values in after.items() if values.dtype == np.int8]
    assert len(rounded) == 11 and all(4 * after[name].nbytes == before[name].nbytes for name in rounded)
    for copy in (lk.load(tmp_path / "small", device="cpu"), pickle.loads(pickle.dumps(small))):
        np.testing.assert_array_equal(copy.predict_proba(MANY), small.predict_proba(MANY))


def test_every_device_predicts_from_the_same_files(tmp_path, device):
    small = published(tmp_path).quantize()
    small.save(tmp_path / "small")
    loaded = lk.load(tmp_path / "small", device=device)
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), small.predict_proba(TEXTS), atol=0.01)
    moved = small.model_.to(device)
    assert moved.encoder.device is device
    np.testing.assert_array_equal(moved.logits(TEXTS), loaded.model_.logits(TEXTS))
    np.testing.assert_equal(moved.export(), loaded.model_.export())


def test_a_text_gets_the_same_answer_alone_in_a_batch_and_from_threads(tmp_path):
    small = published(tmp_path).quantize()
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        alone = np.concatenate(list(pool.map(lambda text: small.encode([text]), MANY)))
    np.testing.assert_allclose(alone, small.encode(MANY), atol=1e-4)


def test_a_matrix_that_the_kernel_cannot_take_is_widened(tmp_path, in_int8):
    def narrowed(tensors):
        return {name: x[tuple(slice(23 if n == 24 else n) for n in x.shape)].copy() for name, x in tensors.items()}

    change_tensors(folder := write_model(tmp_path, labels=["a", "b"], intermediate_size=23), narrowed)
    small = (original := lk.load(folder, device="cpu")).quantize()
    assert int8_matrices(small) == 8 * in_int8
    np.testing.assert_allclose(small.predict_proba(MANY), original.predict_proba(MANY), atol=0.01)


def test_it_only_predicts(tmp_path):
    small = published(tmp_path).quantize()
    expected = small.predict_proba(TEXTS)
    with pytest.raises(ValueError, match="cannot be trained further"):
        small.partial_fit(["good", "bad"], ["a", "b"])
    with pytest.raises(TypeError, match="cannot be exported"):
        small.export(tmp_path / "exported")
    with pytest.raises(ValueError, match="quantized already"):
        small.quantize()
    np.testing.assert_array_equal(small.predict_proba(TEXTS), expected)


def test_weights_that_are_not_finite_are_not_hidden(tmp_path):
    original = published(tmp_path)
    original.model_.encoder.layers[0].query.weight.data[0, 0] = np.nan
    with pytest.raises(ValueError, match=r"query\.weight is not finite"):
        original.quantize()


@pytest.mark.parametrize(
    "damage",
    [
        lambda config, arrays: arrays.pop(f"{QUERY}.scales"),
        lambda config, arrays: arrays.update({QUERY: arrays[QUERY][:, :-4]}),
        lambda config, arrays: arrays.update({QUERY: arrays[QUERY].astype(np.float32)}),
        lambda config, arrays: arrays.update({f"{QUERY}.scales": arrays[f"{QUERY}.scales"][:-1]}),
        lambda config, arrays: arrays.update({f"{QUERY}.scales": arrays[f"{QUERY}.scales"].astype(np.float16)}),
        lambda config, arrays: arrays[f"{QUERY}.scales"].fill(np.nan),
        lambda config, arrays: arrays["model.encoder.words.scales"].fill(3e38),
        lambda config, arrays: config["model"].pop("int8"),
        lambda config, arrays: config["model"]["architecture"].update(inner_width=28),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, damage):
    published(tmp_path).quantize().save(tmp_path / "small")
    damage(*(saved := checkpoint.load(tmp_path / "small")))
    checkpoint.save(tmp_path / "small", *saved)
    with pytest.raises(checkpoint.CheckpointError, match="damaged"):
        lk.load(tmp_path / "small", device="cpu")
