"""Prediction on a real Dask cluster, on loopback."""

import os
import time

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import lightkern as lk
from lightkern import bulk
from tests.topics import make_multi_label, make_texts

TEXTS = make_texts(240, seed=1)[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    lk.TextClassifier(device="cpu").fit(*make_texts(300)).save(folder := tmp_path_factory.mktemp("model"))
    return folder


def frame(texts, partitions=3):
    return dd.from_pandas(pd.DataFrame({"text": texts, "row": range(len(texts))}), partitions)


def test_rows_keep_their_order_and_each_worker_loads_once_even_if_one_is_killed(folder, tmp_path):
    def die_once(partition):
        if 200 in partition.index and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        time.sleep(0.02)
        return partition

    def loads():
        from lightkern.bulk import _load_once

        return _load_once.cache_info()

    model, data = lk.load(folder), frame(TEXTS, 12)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster, Client(cluster) as client:
        before = lk.predict_dask(folder, data).compute()
        counts = client.run(loads).values()
        assert max(count.misses for count in counts) == 1 and sum(count.hits for count in counts) >= 10
        after = lk.predict_dask(folder, data.map_partitions(die_once, meta=data._meta)).compute()
    assert (tmp_path / "died").exists()
    for result in (before, after):
        assert result["row"].tolist() == list(range(240))
        assert result["prediction"].tolist() == model.predict(TEXTS).tolist()
        assert result["probability"].tolist() == pytest.approx(model.predict_proba(TEXTS).max(axis=1))


def test_parquet_shards_with_missing_texts_and_an_empty_shard(folder, tmp_path):
    shards = {"b": TEXTS[:3], "a": [], "c": [None, TEXTS[3]]}
    for name, texts in shards.items():
        pd.DataFrame({"body": pd.array(texts, "string")}).to_parquet(tmp_path / f"{name}.parquet")
    lazy = lk.predict_dask(folder, [tmp_path / f"{name}.parquet" for name in shards], "body")
    lazy.to_parquet(tmp_path / "out")
    result, expected = dd.read_parquet(tmp_path / "out").compute(), lk.load(folder).predict(TEXTS[:4]).tolist()
    assert result["prediction"].fillna("none").tolist() == [*expected[:3], "none", expected[3]]


def test_several_labels_abstaining_and_a_model_that_is_replaced(tmp_path):
    texts, lists = make_multi_label(300)
    (model := lk.TextClassifier().fit(texts, lists)).save(tmp_path)
    result = lk.predict_dask(tmp_path, frame(texts)).compute()
    assert result["prediction"].tolist() == model.predict(texts)
    assert list(map(len, result["probability"])) == list(map(len, result["prediction"]))

    stale = lk.predict_dask(tmp_path, frame(texts))
    (model := lk.TextClassifier(abstain_below=0.8).fit(texts, [len(row) > 0 for row in lists])).save(tmp_path)
    predicted = lk.predict_dask(tmp_path, frame([*texts, "zzz"])["text"]).compute()["prediction"]
    assert [None if label is pd.NA else label for label in predicted] == model.predict([*texts, "zzz"]).tolist()
    assert predicted.isna().any()
    bulk._load_once.cache_clear()
    with pytest.raises(RuntimeError, match="has changed"):
        stale.compute()


def test_mistakes_are_found_before_any_work(folder, tmp_path):
    with pytest.raises(ValueError, match="no column 'body'"):
        lk.predict_dask(folder, frame(TEXTS), "body")
    with pytest.raises(ValueError, match="already has a column"):
        lk.predict_dask(folder, frame(TEXTS).assign(prediction=1))
    with pytest.raises(TypeError, match="must be a Dask DataFrame"):
        lk.predict_dask(folder, pd.DataFrame({"text": TEXTS}))
    with pytest.raises(FileNotFoundError, match="no saved model"):
        lk.predict_dask(tmp_path / "none", frame(TEXTS))
