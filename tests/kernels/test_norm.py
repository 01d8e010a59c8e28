import numpy as np
import pytest

from lightkern_kernels.encoder_interface import Norm, Normalized, NormGradients, Tokens
from tests.kernels import Workspace, blank, normal
from tests.kernels.encoder import SPARE, assert_live_rows_match, dropouts, rows, unwritten

cases = pytest.mark.parametrize(
    ("lengths", "width", "bfloat16"),
    [([0, 0], 8, True), ([3, 0, 1], 33, False), ([1], 8, True), ([40, 0, 2, 31], 136, True), ([2, 3], 1032, False)],
)


def outputs(live, width, bfloat16, kept):
    """In float32 there is no second copy of the output."""
    size = live + SPARE
    copy, units = (unwritten(size * wanted, width, bfloat16=bfloat16) for wanted in (bfloat16, kept))
    return Normalized(blank(size, width), copy, units, blank(size * kept))


def backward_arguments(saved, live, width):
    grads = NormGradients(blank(live + SPARE, width), blank(width), blank(width), blank(width))
    saved.inverses[live:] = np.nan
    workspace = Workspace("norm_workspace_bytes", live + SPARE, width)
    return grads, (workspace, rows(live, width, seed=5), saved.units, saved.inverses)


def make_norm(width):
    return Norm(normal(width, seed=1), normal(width, seed=2), 1e-5)


@cases
@dropouts
def test_embedding(compiled_device, lengths, width, bfloat16, dropout):
    live, norm = sum(lengths), make_norm(width)
    ids = np.int32([*np.arange(live) * 7 % 11, *[2**30] * SPARE])
    tokens, spare = Tokens(ids, np.cumsum([0, *lengths], dtype=np.int32), 2), {live + SPARE: live}
    for kept, bias in ((False, normal(0)), (True, normal(width))):
        written = outputs(live, width, bfloat16, kept), blank(len(ids), dtype=np.int32), blank(len(ids))
        arguments = *written, tokens, normal(11, width), normal(42, width), bias, norm, dropout
        saved = assert_live_rows_match(compiled_device, "embed_norm_forward", *arguments, live=spare)[0]
    grads, inputs = backward_arguments(saved, live, width)
    arguments = grads, *inputs, norm, dropout, np.int32([live])
    assert_live_rows_match(compiled_device, "embed_norm_backward", *arguments, live=spare)


@cases
@dropouts
def test_residual(compiled_device, lengths, width, bfloat16, dropout):
    live, spare = sum(lengths), {sum(lengths) + SPARE: sum(lengths)}
    settings = make_norm(width), dropout, np.int32([live])
    residual = rows(live, width, seed=1) + 50  # a variance from raw squares would lose its digits
    for kept in (False, True):
        arguments = outputs(live, width, bfloat16, kept), rows(live, width), normal(width), residual, *settings
        saved = assert_live_rows_match(compiled_device, "add_norm_forward", *arguments, live=spare)[0]
    grads, inputs = backward_arguments(saved, live, width)
    arguments = grads, unwritten(live + SPARE, width, bfloat16=bfloat16), *inputs, *settings
    assert_live_rows_match(compiled_device, "add_norm_backward", *arguments, live=spare)
