"""Reading folders and Hub names, and cutting texts."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import lightkern as lk
from lightkern.text.subwords import CutTextsWarning
from tests.encoders.tiny import FAMILIES, TEXTS, change_tensors, write_model


def probabilities(name):
    return lk.load(name, device="numpy").predict_proba(TEXTS)


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path / "model", labels=["no", "yes"])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_published_classifier_gives_the_same_on_every_backend(tmp_path, family, compiled_device):
    classifier = lk.load(write_model(tmp_path, family, ["b", "a", "c"]), device=compiled_device)
    assert classifier.classes_.tolist() == ["b", "a", "c"]
    np.testing.assert_allclose(classifier.predict_proba(TEXTS), probabilities(tmp_path), atol=0.01)


def test_old_names_load_whole(folder):
    def old_name(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    expected = probabilities(folder)
    change_tensors(folder, lambda tensors: {old_name(name): values for name, values in tensors.items()})
    np.testing.assert_array_equal(probabilities(folder), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_and_sharded_weights(folder, dtype):
    expected, tensors = probabilities(folder), safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        members = {name: values.astype(dtype) for name, values in tensors.items() if shards[name] == shard}
        safetensors.numpy.save_file(members, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    np.testing.assert_allclose(probabilities(folder), expected, atol=0.01)


@pytest.mark.parametrize(
    "name", ["encoder.layer.1.attention.self.value.bias", "pooler.dense.weight", "classifier.bias"]
)
def test_a_missing_tensor_is_named(folder, name):
    change_tensors(folder, lambda tensors: {key: values for key, values in tensors.items() if not key.endswith(name)})
    with pytest.raises(ValueError, match=name):
        lk.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mpnet"}, "'mpnet'"),
        ({"hidden_act": "gelu_new"}, "gelu_new"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"num_attention_heads": 5}, "5 heads"),
        ({"num_hidden_layers": "2"}, "layers cannot be '2'"),
        ({"intermediate_size": 32}, r"expand.weight is \(24, 16\)"),
        ({"architectures": ["BertForTokenClassification"]}, "not a text classifier"),
        ({"id2label": {"0": "score"}}, "scores, not classes"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=f"cannot use the model .*{message}"):
        lk.load(write_model(tmp_path, labels=["no", "yes"], **changes))


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("model.safetensors", None, "no model.safetensors"),
        ("model.safetensors", "cut short", "cannot use the model"),
        ("config.json", "{", "config.json is not JSON"),
        ("vocab.txt", None, "no tokenizer.json"),
        ("vocab.txt", "", "vocabulary"),
        ("tokenizer.json", "[]", "tokenizer cannot be read"),
        ("1_Pooling/config.json", '{"pooling_mode_max_tokens": true}', "max_tokens"),
        ("modules.json", '[{"type": "Transformer"}, {"type": "Dense"}]', "Dense"),
    ],
)
def test_missing_damaged_and_unsupported_files(tmp_path, file, contents, message):
    path = write_model(tmp_path, sentences=True) / file
    path.unlink() if contents is None else path.write_text(contents)
    with pytest.raises(ValueError, match=message):
        lk.load_encoder(tmp_path)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_named(folder, value):
    name = "bert.embeddings.LayerNorm.bias"
    change_tensors(folder, lambda tensors: tensors | {name: np.full_like(tensors[name], value)})
    with pytest.raises(ValueError, match=r"embeddings\.LayerNorm\.bias holds NaN or infinity"):
        lk.load_encoder(folder)


def test_a_loaded_encoder_drops_nothing_until_it_is_trained(folder):
    encoder, tokenizer = lk.load_encoder(folder, "numpy")
    first, second = (encoder(tokenizer(TEXTS)).numpy() for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert (encoder.train()(tokenizer(TEXTS)).numpy() != first).any()


def test_the_tokenizer_names_a_text_that_is_missing(folder):
    with pytest.raises(TypeError, match=r"texts\[1\] is NoneType None, not str"):
        lk.load_encoder(folder, "numpy")[1](["good", None])


def test_ids_past_the_table_never_reach_a_kernel(folder):
    with (folder / "vocab.txt").open("a") as file:
        file.write("stray\n")
    with pytest.raises(ValueError, match="does not belong"):
        lk.load(folder).predict(["stray"])


@pytest.mark.parametrize(
    ("family", "sentences", "asked", "length"),
    [("bert", False, None, 130), ("roberta", False, 999, 128), ("bert", True, None, 64), ("distilbert", False, 5, 5)],
)
def test_long_texts_are_cut_and_counted(tmp_path, family, sentences, asked, length):
    _, tokenizer = lk.load_encoder(write_model(tmp_path, family, sentences=sentences), "numpy", max_length=asked)
    fitting, gap = " ".join(["good"] * (length - 2)), " " * 9000 if family != "roberta" else ""
    with pytest.warns(CutTextsWarning, match=f"^3 texts were cut to the first {length} tokens$"):
        ids, offsets, _ = tokenizer([fitting, f"{fitting} bad", fitting + " bad" * 9000, f"{gap}{fitting} bad"])
    assert offsets.tolist() == [length * text for text in range(5)]
    assert (ids.reshape(4, -1) == ids[:length]).all()


def test_a_long_call_reports_its_cuts_once(folder, monkeypatch):
    classifier = lk.load(folder, device="numpy")
    monkeypatch.setattr(classifier.model_, "texts_a_call", 2)
    with pytest.warns(CutTextsWarning) as caught:
        classifier.predict(["good " * 200, "bad \ud800"] * 3)
    assert [str(warning.message) for warning in caught] == ["3 texts were cut to the first 130 tokens"]


def test_a_tokenizers_library_with_another_interface_is_named(folder, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(ImportError, match="tokenizers<1"):
        lk.load(folder, device="numpy")


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """Stands for a Hub that has only owner/model. It lists the files that were downloaded."""
    cache, commit = tmp_path / "cache" / "models--owner--model", "a" * 40
    state = SimpleNamespace(downloads=[], reachable=True, snapshot=cache / "snapshots" / commit)

    def check(name):
        if not state.reachable or name != "owner/model":
            raise OSError("no such repository\nand more lines")

    def download(name, file, revision):
        state.downloads.append(file)
        check(name)
        for path in ((state.snapshot / file).parent, cache / "refs"):
            path.mkdir(parents=True, exist_ok=True)
        (cache / "refs" / "main").write_text(commit)
        return shutil.copy(folder / file, state.snapshot / file)

    def model_info(name, revision, timeout):
        check(name)
        files = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in files])

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(huggingface_hub, "is_offline_mode", lambda: False)
    monkeypatch.chdir(tmp_path)
    return state


def test_a_download_is_announced_once_and_then_works_offline(hub, folder, capsys):
    np.testing.assert_array_equal(probabilities("owner/model"), probabilities(folder))
    assert capsys.readouterr().err.count("downloading owner/model") == 1
    hub.reachable = False
    np.testing.assert_array_equal(probabilities("owner/model"), probabilities(folder))
    assert capsys.readouterr().err == ""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sentences", [False, True])
def test_a_downloaded_encoder_is_the_same_offline(hub, folder, sentences):
    write_model(folder, sentences=sentences)
    for hub.reachable in (True, False):
        encoder, tokenizer = lk.load_encoder("owner/model", "numpy")
        assert (encoder.mean, tokenizer.max_length) == (sentences, 64 if sentences else 130)


@pytest.mark.parametrize("file", ["modules.json", "sentence_bert_config.json", "vocab.txt", "model.safetensors"])
def test_offline_a_file_that_is_not_cached_is_not_taken_to_be_absent(hub, folder, file):
    write_model(folder, sentences=True, architectures=["BertModel"])
    lk.load_encoder("owner/model", "numpy")
    (hub.snapshot / file).unlink()
    hub.reachable = False
    with pytest.raises(OSError, match=f"cannot be reached, and its cache lacks owner/model's {file}"):
        lk.load_encoder("owner/model", "numpy")


def test_a_plain_model_that_transformers_cached_loads_offline(hub, folder):
    write_model(folder, architectures=["BertForMaskedLM"])
    lk.load_encoder("owner/model", "numpy")
    next(hub.snapshot.parents[1].rglob("modules.json")).unlink()  # the note that there is none
    hub.reachable = False
    with pytest.warns(UserWarning, match="no sentence-transformers model"):
        assert not lk.load_encoder("owner/model", "numpy")[0].mean


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, folder):
    write_model(folder, model_type="gpt2")
    with pytest.raises(ValueError, match="gpt2"):
        lk.load_encoder("owner/model")
    assert hub.downloads == ["config.json"]


def test_an_unknown_name_says_where_it_was_looked_for(hub):
    with pytest.raises(OSError, match=r"no local folder, and the Hub .* no such repository$"):
        lk.load_encoder("owner/typo")


@pytest.mark.parametrize("name", ["model/typo", "./owner/model", "a/b/c", "/absent/model", "~/absent-model"])
def test_a_path_never_goes_to_the_hub(hub, name):
    for function in (lk.load, lk.load_encoder):
        with pytest.raises(FileNotFoundError):
            function(name)
    assert not hub.downloads


@pytest.mark.slow
def test_a_real_published_classifier():
    classifier = lk.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    assert classifier.predict(["A warm and funny film.", "Dull and far too long."]).tolist() == ["POSITIVE", "NEGATIVE"]
