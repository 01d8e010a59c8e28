"""The benchmarks' PyTorch peers do the work that lightkern does, and their graphs are used as PyTorch asks."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import lightkern as lk
from benchmarks import own_work
from benchmarks.shapes import Size
from benchmarks.variants import TORCH_COMPILED, TORCH_EAGER, Mode
from tests.encoders.tiny import TEXTS, write_model

torch = pytest.importorskip("torch")

from benchmarks import torch_encoder, torch_running, torch_work  # noqa: E402

SIZE = Size(rows=60, batch=5, mean_tokens=5, logits=9, batch_count=1)


@pytest.mark.parametrize("work", ["gather", "scatter", "bce"])
def test_each_kernel_gives_lightkerns_result(work):
    expected = getattr(own_work, work)(lk.get_device("numpy"), SIZE)()
    for options in (TORCH_EAGER[work] | TORCH_COMPILED[work]).values():
        peer = getattr(torch_work, work)("cpu", SIZE, **options)
        peer()  # lightkern's ran once as it was set up
        np.testing.assert_allclose(peer()[1] if work == "bce" else peer(), expected, atol=1e-6)


@pytest.mark.parametrize("options", (TORCH_EAGER["step"] | TORCH_COMPILED["step"]).values())
def test_each_step_learns_its_batch(options):
    step = torch_work.step("cpu", SIZE, **options)
    assert [step().item() for _ in range(150)][-1] < 0.2


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_the_encoder_gives_lightkerns_vectors_and_learns(tmp_path, family):
    encoder, tokenizer = lk.load_encoder(write_model(tmp_path, family), "numpy", precision="float32")
    tokens, peer = tokenizer(TEXTS), torch_encoder.Classifier(encoder, len(TEXTS)).eval()
    ((ids, mask, rows),) = torch_encoder.padded_batches(tokens, np.arange(len(TEXTS)), 16, "cpu")
    np.testing.assert_allclose(peer.encode(ids, mask).detach(), encoder.eval()(tokens).numpy()[rows], atol=1e-4)
    step = torch_encoder.trainer(peer, "cpu", Mode(), 0.01, bfloat16=False)
    losses = [step(ids, mask, rows).item() for _ in range(20)]
    assert losses[-1] < losses[0] / 2


def test_each_shape_is_captured_once_and_replayed_on_new_values(monkeypatch):
    """The stand-ins have the signatures of PyTorch's own. A replay reruns the call that was captured."""
    calls = []

    def double(x):
        calls.append(x)
        return 2 * x

    @contextlib.contextmanager
    def capture(graph, stream):
        warm_ups = len(calls)
        yield
        (fixed,) = calls[warm_ups:]
        assert calls[warm_ups - 1] is fixed
        graph.replay.side_effect = lambda: replayed.append(fixed.tolist())

    stream, graph, replayed = torch.cuda.Stream, torch.cuda.CUDAGraph, []
    monkeypatch.setattr(torch.cuda, "Stream", lambda: mock.create_autospec(stream, instance=True))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: mock.create_autospec(graph, instance=True))
    monkeypatch.setattr(torch.cuda, "current_stream", torch.cuda.Stream)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", mock.create_autospec(torch.cuda.graph, side_effect=capture))
    run, given = torch_running.runner(double, "cpu", Mode(graphed=True)), [[1], [2, 3], [4], [5, 6]]
    inputs = [torch.tensor(values) for values in given]
    for tensor in inputs:
        run(tensor)
    assert replayed == given == [tensor.tolist() for tensor in inputs] and torch.cuda.graph.call_count == 2
