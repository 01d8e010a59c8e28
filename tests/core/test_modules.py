import copy

import numpy as np
import pytest

import lightkern as lk
from lightkern import nn
from lightkern.nn import module
from tests.core import Net, batch

NAMES = ["table.weight", "head.0.weight", "head.0.bias", "head.3.weight", "head.3.bias"]


def logits(model):
    ids, mask, _ = batch(0)
    return model(*(lk.tensor(array, device=model.table.weight.device) for array in (ids, mask))).numpy()


def test_parameters_are_found_in_containers_and_listed_once():
    model, shared = nn.Module(), nn.Linear(2, 2, bias=False)
    model.blocks, model.named, model.parent = [shared, (nn.Linear(2, 1), shared)], {"gain": nn.Parameter([1.0])}, model
    assert list(model.state_dict()) == ["blocks.0.weight", "blocks.1.0.weight", "blocks.1.0.bias", "named.gain"]
    assert len(model.parameters()) == 4


def test_a_seed_gives_the_same_weights_on_every_device(device):
    first = Net(device).state_dict()
    lk.manual_seed(0)
    np.testing.assert_equal(Net("numpy").state_dict(), first)
    assert list(first) == NAMES
    assert (Net("numpy").state_dict()["table.weight"] != first["table.weight"]).all()


def test_initial_scales():
    assert nn.Embedding(200, 50).weight.numpy().std() == pytest.approx(0.02, rel=0.05)
    assert np.abs(nn.Linear(100, 100).weight.numpy()).max() == pytest.approx(0.1, rel=0.01)


def test_state_goes_from_one_model_to_another(device):
    source, target = Net(device).eval(), Net(device).eval()
    assert (logits(source) != logits(target)).all()
    target.load_state_dict(source.state_dict())
    np.testing.assert_array_equal(logits(target), logits(source))
    np.testing.assert_array_equal(logits(copy.deepcopy(source)), logits(source))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("head.3.bias"), r"missing \['head.3.bias'\]"),
        (lambda state: state.update(extra=[1.0]), r"unexpected \['extra'\]"),
        (lambda state: state.update({"head.3.bias": [1.0, 2]}), r"head.3.bias is \(2,\), but must be \(1,\)"),
        (lambda state: state.update({"head.3.bias": ["a"]}), "needs numbers"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    model, state = Net("cpu"), Net("cpu").state_dict()
    before = model.state_dict()
    change(state)
    with pytest.raises((ValueError, TypeError), match=message):
        model.load_state_dict(state)
    np.testing.assert_equal(model.state_dict(), before)


def test_eval_turns_dropout_off_all_the_way_down(device):
    model = Net(device, hidden=50)
    np.testing.assert_array_equal(logits(model.eval()), logits(model))
    assert (logits(model.train()) != logits(model)).all()


def test_to_moves_the_same_parameter_objects(compiled_device):
    model = Net("numpy").eval()
    parameters, expected = model.parameters(), logits(model)
    assert model.to(compiled_device).parameters() == parameters
    assert {parameter.device for parameter in parameters} == {compiled_device}
    np.testing.assert_allclose(logits(model), expected, atol=1e-6)


def test_embedding_layers(device):
    plain, summed = nn.Embedding(4, 2, device=device), nn.EmbeddingBag(4, 2, mode="sum", device=device)
    summed.load_state_dict(plain.state_dict())
    ids, offsets = lk.tensor([3, 1, 1], device=device), lk.tensor([0, 2], device=device)
    rows = plain(ids).numpy()
    np.testing.assert_array_equal(rows, plain.weight.numpy()[[3, 1, 1]])
    np.testing.assert_allclose(summed(ids, offsets).numpy(), [rows[0] + rows[1], rows[2]])
    assert nn.Sequential(summed, nn.Linear(2, 5, device=device))(lk.Bags(ids, offsets, None)).shape == (1, 5)


def test_a_sequential_owns_its_other_attributes_too():
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    model.head, model.first = nn.Linear(2, 1, bias=False), model[0]
    assert list(model.state_dict()) == ["0.weight", "head.weight"]
    assert not model.eval().head.training


def test_a_vocabulary_is_not_walked(monkeypatch):
    model, visited, members = nn.Module(), [], module._members
    model.words = [str(number) for number in range(1000)]
    model.ids, model.layers = dict.fromkeys(model.words, 1), [None, {"last": (nn.Linear(1, 1),)}]
    monkeypatch.setattr(module, "_members", lambda value: visited.append(value) or members(value))
    assert list(model.state_dict()) == ["layers.1.last.0.weight", "layers.1.last.0.bias"]
    assert len(visited) < 20
