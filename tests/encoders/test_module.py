"""The encoder's ops, and the module that they make."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import lightkern as lk
from lightkern.nn.encoder import Architecture, Encoder
from lightkern.ops import encoder as ops
from lightkern_kernels.encoder_interface import Tokens
from tests.kernels import normal

OFFSETS = np.int32([0, 3, 3, 5])  # with six rows, the last is spare
OPTIONS = ops.Options(heads=2, longest=4, epsilon=1e-5, dropout=0.2, attention_dropout=0.3)
SMALL = Architecture(vocabulary=30, width=16, layers=2, heads=2, inner_width=24, positions=130, segments=2)
precisions = pytest.mark.parametrize("precision", ["float32", "bfloat16"])


def as_rows(x):
    return ops.Rows(x, x.data, OFFSETS)


def as_layers(tensors):
    return tuple(SimpleNamespace(weight=w, bias=b) for w, b in zip(tensors[::2], tensors[1::2], strict=True))


def layer_arrays(*shapes):
    return [normal(*sizes, seed=seed) / 2 for seed, shape in enumerate(shapes) for sizes in (shape, shape[:1])]


@pytest.mark.parametrize("segments", [0, 2])
def test_gradient_of_the_embedding(segments):
    def embed(words, positions, *others):
        table = others[2] if segments else lk.tensor(np.empty((0, 4)), device="numpy")
        tokens = Tokens(np.int32([1, 0, 1, 4, 1, 99]), OFFSETS, 2)
        return ops.embed(tokens, words, positions, table, *as_layers(others[:2]), OPTIONS, False).tensor

    lk.check_gradients(embed, normal(5, 4), normal(6, 4), *layer_arrays((4,)), *[normal(2, 4)] * bool(segments))


@pytest.mark.parametrize("first_only", [False, True])
def test_gradient_of_attention(first_only):
    def attend(x, *tensors):
        rows = as_rows(x)
        return ops.attend(ops.pool(rows, mean=False) if first_only else rows, rows, as_layers(tensors), OPTIONS).tensor

    lk.check_gradients(attend, normal(6, 4), *layer_arrays((4, 4), (8, 4), (4, 4), (4,)))


def test_gradient_of_the_feed_forward_layer():
    def feed_forward(x, *tensors):
        return ops.feed_forward(as_rows(x), as_layers(tensors), OPTIONS).tensor

    lk.check_gradients(feed_forward, normal(6, 4), *layer_arrays((7, 4), (4, 7), (4,)))


@pytest.mark.parametrize("mean", [False, True])
def test_gradient_of_pooling_and_tanh(mean):
    lk.check_gradients(lambda x: lk.nn.functional.tanh(ops.pool(as_rows(x), mean).tensor), normal(6, 4))


def make_encoder(device, precision, architecture=SMALL, mean=False):
    def weights(name, shape):
        return normal(*shape, seed=len(name)) / 4 + (len(shape) == 1 and name.endswith("weight"))

    return Encoder(architecture, weights, mean=mean, precision=precision, device=device)


def make_batch(*lengths):
    ids = np.concatenate([np.random.default_rng(length).integers(30, size=length) for length in lengths])
    return lk.Bags(ids.astype(np.int32), np.cumsum([0, *lengths], dtype=np.int32), None)


def make_step(encoder):
    optimizer = lk.optim.SGD(encoder.parameters(), 0.01, max_grad_norm=1.0)

    def step(batch):
        optimizer.zero_grad()
        vectors = encoder(batch)
        lk.nn.functional.tanh(vectors).mean().backward()
        optimizer.step()
        return vectors

    return step


def predict(encoder, batch):
    with lk.no_grad():
        return encoder.eval()(batch).numpy()


@precisions
@pytest.mark.parametrize("mean", [False, True])
def test_a_text_gives_the_same_beside_others_as_alone(device, precision, mean):
    encoder = make_encoder(device, precision, mean=mean)
    together = predict(encoder, make_batch(3, 128, 0))
    alone = np.vstack([predict(encoder, make_batch(length)) for length in (3, 128, 0)])
    np.testing.assert_allclose(together, alone, atol=1e-5 if precision == "float32" else 2e-2, equal_nan=False)


@precisions
def test_replayed_steps_match_the_reference_whatever_memory_held(compiled_device, precision, monkeypatch):
    allocate = compiled_device.allocate

    def poisoned(shape, dtype=np.float32):
        buffer = allocate(shape, dtype)
        compiled_device.write(buffer, np.full(buffer.nbytes, 255, np.uint8).view(dtype).reshape(shape))
        return buffer

    monkeypatch.setattr(compiled_device, "allocate", poisoned)
    encoder, expected = make_encoder(compiled_device, precision), make_encoder("numpy", precision)
    step, expected_step = lk.record(make_step(encoder), device=compiled_device), make_step(expected)
    tolerance = 1e-4 if precision == "float32" else 5e-2
    for lengths in ((9, 20, 4), (2, 0, 1), (30, 3, 30)):
        batch = make_batch(*lengths)
        np.testing.assert_allclose(step(batch).numpy(), expected_step(batch).numpy(), atol=tolerance, equal_nan=False)
        for (name, mine), theirs in zip(encoder.named_parameters(), expected.parameters(), strict=True):
            wanted = theirs.grad.numpy()
            assert abs(mine.grad.numpy() - wanted).max() <= tolerance * abs(wanted).max(), name


def test_packed_weights_are_never_stale_and_are_not_packed_to_predict(device, monkeypatch):
    encoder, batch = make_encoder(device, "bfloat16").eval(), make_batch(5, 2)
    step, replayed = lk.record(make_step(encoder), device=device), lk.record(encoder, device=device)
    weight, seen = encoder.layers[0].expand.weight, []
    changes = [lambda: step(batch), lambda: step.repeat(3, batch), lambda: weight.assign(-weight.numpy())]
    changes += [lambda: encoder.to("numpy").to(device), lambda: step(batch)]
    changes += [lambda: setattr(weight, "data", weight.numpy() * 2)]
    for change in changes:
        change()
        fresh = make_encoder(device, "bfloat16")
        fresh.load_state_dict(encoder.state_dict())
        with lk.no_grad():
            seen.append(replayed(batch).numpy())
        np.testing.assert_allclose(seen[-1], predict(fresh, batch), atol=1e-6)
    assert len({vectors.tobytes() for vectors in seen}) == 5
    monkeypatch.setattr(device.kernels, "pack_weights", None)
    predict(encoder, batch)


def test_frozen_parameters_get_no_gradient():
    encoder = make_encoder("cpu", "auto")
    for parameter in [encoder.words, *encoder.layers[0].parameters()]:
        parameter.requires_grad = False
    encoder(make_batch(4)).sum().backward()
    assert all((parameter.grad is not None) == parameter.requires_grad for parameter in encoder.parameters())


def test_the_thread_count_changes_no_bit(monkeypatch):
    architecture, states = Architecture(30, 128, 2, 4, 200, 130, segments=2), []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        lk.manual_seed(0)
        encoder = make_encoder("cpu", "bfloat16", architecture)
        make_step(encoder)(make_batch(*range(90, 100)))
        states.append(encoder.state_dict())
    np.testing.assert_equal(*states)


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        (lk.Bags(np.int32([30]), np.int32([0, 1]), None), IndexError, "holds 30"),
        (lk.Bags(np.int32([1, 2]), np.int32([0, 7]), None), ValueError, "offsets"),
        (lk.Bags(np.zeros(131, np.int32), np.int32([0, 131]), None), ValueError, "131 tokens"),
        (np.int32([[1, 2]]), TypeError, "Bags"),
    ],
)
def test_bad_batches_are_refused_also_in_a_replay(batch, error, message):
    encoder = make_encoder("numpy", "auto")
    replayed = lk.record(encoder, device="numpy")
    replayed(make_batch(1))
    replayed(make_batch(130))
    for function in (encoder, replayed):
        with pytest.raises(error, match=message):
            function(batch)


def test_odd_widths_run_in_float32():
    odd = Architecture(30, 15, 1, 3, 37, 20)
    got, expected = (predict(make_encoder(device, "auto", odd), make_batch(7)) for device in ("cpu", "numpy"))
    np.testing.assert_allclose(got, expected, atol=1e-5)
    with pytest.raises(ValueError, match="multiples of 8"):
        make_encoder("cpu", "bfloat16", odd)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"], ids=["generic", "avx2"])
def test_the_kernels_on_a_processor_without_bfloat16(tmp_path, features):
    if features and "+avx2" not in numba.core.codegen.get_host_cpu_features():
        pytest.skip("this processor has no AVX2")
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    files = [f"tests/kernels/test_{name}.py" for name in ("linear", "gelu", "norm", "attention", "pooling")]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "cpu", *files]
    subprocess.run(command, env=os.environ | target, cwd=Path(__file__).parents[2], check=True)
