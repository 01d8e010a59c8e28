"""The encoder on the GPU: what a graph holds, what crosses to the host, and cuBLAS."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lightkern as lk
from lightkern.cuda_device import CudaDevice
from lightkern.nn.encoder import Architecture
from lightkern_kernels.cuda import attention, blas, tuning
from tests.cuda_on_host import new_driver
from tests.encoders.test_module import make_batch, make_encoder, predict
from tests.encoders.tiny import reviews, write_model
from tests.kernels import normal

TINY = Architecture(vocabulary=30, width=16, layers=2, heads=1, inner_width=24, positions=50)


def train_and_predict(device, precision):
    """Three steps of clipped AdamW with dropout, of which two are replays, and then two predictions."""
    lk.manual_seed(0)
    encoder = make_encoder(device, precision, TINY)
    optimizer = lk.optim.AdamW(encoder.parameters(), 0.01, eps=1e-2, lazy=True, max_grad_norm=0.5)

    @lk.record(device=device)
    def step(batch, classes):
        optimizer.zero_grad()
        loss = lk.nn.functional.cross_entropy(encoder(batch), classes)
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(make_batch(*lengths), np.int32([3, 0])).item() for lengths in ((9, 4), (35, 0), (2, 17))]
    replayed = lk.record(encoder.eval(), device=device)
    with lk.no_grad():
        return np.concatenate([losses, *(replayed(make_batch(length)).numpy()[0] for length in (3, 40))])


@pytest.fixture
def attention_sources(monkeypatch):
    """The names of those that get launched."""
    used = set()
    for source in (attention.TENSOR_CORES, attention.PLAIN):

        def launch(*arguments, source=source, launch=source.launch, **macros):
            used.add(source.path.name)
            launch(*arguments, **macros)

        monkeypatch.setattr(source, "launch", launch)
    return used


@pytest.mark.parametrize(
    ("precision", "source", "tolerance"), [("float32", "attention_plain.cu", 1e-4), ("bfloat16", "attention.cu", 4e-2)]
)
def test_trains_and_predicts_as_the_reference(gpu, attention_sources, precision, source, tolerance):
    if precision == "bfloat16" and gpu.compute_capability < 80:
        pytest.skip("this card has no bf16")
    got, expected = train_and_predict(gpu, precision), train_and_predict("numpy", precision)
    np.testing.assert_allclose(got, expected, atol=tolerance, equal_nan=False)
    assert attention_sources == {source}


def test_card_without_bfloat16(attention_sources):
    device, batch = CudaDevice(0, new_driver(compute_capability="75").library), make_batch(5, 2)
    expected = predict(make_encoder("numpy", "float32", TINY), batch)
    np.testing.assert_allclose(predict(make_encoder(device, "auto", TINY), batch), expected, atol=1e-4)
    assert attention_sources == {"attention_plain.cu"}
    with pytest.raises(ValueError, match=r"cannot multiply bfloat16.*'float32'"):
        predict(make_encoder(device, "bfloat16", TINY), batch)


def test_a_replay_is_one_graph_with_cublas_inside(host, driver):
    replayed = lk.record(make_encoder(host, "auto", TINY).eval(), device=host)
    with lk.no_grad():
        replayed(make_batch(3))
        driver.calls.clear()
        replayed(make_batch(7))
    assert driver.calls == {"upload": 2, "graph": 1, "copy": 1}
    workspaces = dict(driver.cublas.workspaces_used)
    assert len(driver.cublas.workspaces_used) == 2 and workspaces[True] != workspaces[False]


def fine_tuning(folder, device, **settings):
    model = write_model(folder, "distilbert", n_layers=1, n_heads=1)
    return lk.TextClassifier(str(model), device=device, validation_fraction=0, **settings)


@pytest.mark.parametrize("kind", ["bag", "encoder"])
def test_an_epoch_sends_its_order_and_reads_its_losses_once(tmp_path, host, driver, kind):
    """The stand-in refuses an upload from memory that is not pinned."""

    def traffic(epochs):
        settings = {"epochs": epochs, "batch_size": 1}
        bag = lk.TextClassifier(device=host, validation_fraction=0, **settings)
        driver.calls.clear()
        (bag if kind == "bag" else fine_tuning(tmp_path, host, **settings)).fit(*reviews(6))
        return driver.calls.copy()

    one, two = traffic(1), traffic(2)
    more = two - one
    assert more.pop("upload") <= 4  # whatever the number of steps
    assert more == {"graph": 6, "download": 1, "synchronize": 1}


def test_batches_of_every_length_share_a_few_graphs(tmp_path, host, monkeypatch):
    captures, run = [], host.run
    monkeypatch.setattr(host, "run", lambda kernel, arguments: arguments or run(kernel, ()))  # only shapes matter here
    monkeypatch.setattr(host, "download", lambda buffer: np.zeros(buffer.shape, buffer.dtype))
    monkeypatch.setattr(host, "capture", lambda launches: captures.append(len(launches)) or (lambda times: None))
    texts = ["good " * length for length in np.random.default_rng(0).integers(1, 120, 1600)]
    classifier = fine_tuning(tmp_path, host, epochs=2, batch_size=16).fit(texts, ["a", "b"] * 800)
    assert 2 <= captures.count(max(captures)) <= 4  # for 200 steps
    captures.clear()
    for count in range(1, 200, 3):
        classifier.predict(texts[:count])
    assert len(captures) <= 20


def test_tokens_at_once_is_a_choice(host):
    with tuning.trying(tokens_at_once=8192):
        assert host.tokens_at_once == 8192


def test_out_of_memory_names_the_batch_size_and_keeps_the_fitted_model(tmp_path, host, driver):
    texts, labels = reviews(4)
    classifier = fine_tuning(tmp_path, host, epochs=1, batch_size=4).fit(texts, labels)
    before = classifier.predict_proba(texts)
    gc.collect()
    driver.memory_bytes = sum(allocation.size for allocation in driver.allocations) + 1_000_000
    with pytest.raises(MemoryError, match=r"batch size of 400.*cuda:0 is out of memory"):
        classifier.set_params(batch_size=400).fit(["good " * 100] * 400, labels * 100)
    np.testing.assert_array_equal(classifier.predict_proba(texts), before)
    assert driver.calls["free_all_blocks"] == 1
    classifier.set_params(batch_size=4).fit(texts, labels)
    np.testing.assert_array_equal(classifier.predict_proba(texts), before)


def product(device, seed=0):
    a, b = normal(2, 8, 8, seed=seed)
    out = device.allocate((8, 8))
    device.run(blas.multiply, (out, device.upload(a), device.upload(b)))
    np.testing.assert_allclose(device.download(out), a @ b, atol=1e-5)


def test_each_card_has_one_handle_that_threads_share(host, driver):
    cards, together = [host, CudaDevice(1, driver.library)], threading.Barrier(4)

    def work(number):
        together.wait()
        for seed in range(20):
            product(cards[number % 2], seed)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(handle.card for handle in driver.cublas.handles) == [0, 1]


def test_missing_cublas_says_how_to_install_it(host, driver):
    from cuda.pathfinder import DynamicLibNotFoundError

    def find(name):
        raise DynamicLibNotFoundError('Failure finding "libcublas.so"\n  and a long listing')

    driver.libraries["cuda.pathfinder"] = SimpleNamespace(load_nvidia_dynamic_lib=find)
    with pytest.raises(ImportError, match=r'needs cuBLAS \(Failure finding "libcublas.so"\); .*pip install'):
        product(host)


def test_cublas_without_room_is_a_memory_error_and_is_tried_again(host, driver, monkeypatch):
    from tests.cuda_on_host.cublas import CublasError

    def create(handle):
        raise CublasError("ALLOC_FAILED")

    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="cuda:0 is out of memory: cublasCreate"):
        patch.setattr(driver.cublas, "create", create)
        product(host)
    product(host)
