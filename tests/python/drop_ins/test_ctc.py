"""The CTC drop-ins against PyTorch."""

import pytest
import torch

import kiln
import kiln.torch
from tests.python.drop_ins.batches import (
    REAL_CTC,
    REDUCTIONS,
    assert_near,
    ctc_batch,
    kiln_ctc,
    raises_by_the_next_wait,
    real,
    step,
    torch_ctc,
)

each_form = pytest.mark.parametrize("ours", [kiln_ctc, kiln.torch.ctc_loss_from_logits])


def concatenated(targets, lengths):
    return torch.cat([row[:length] for row, length in zip(targets, lengths, strict=True)])


FORMS = {
    "padded": lambda x, y, t, u: (x, y, t, u),
    "concatenated": lambda x, y, t, u: (x, concatenated(y, u), t, u),
    "tuples": lambda x, y, t, u: (x, y, tuple(t.tolist()), tuple(u.tolist())),
    "lists": lambda x, y, t, u: (x, concatenated(y, u), t.tolist(), u.tolist()),
    "host_int32": lambda x, y, t, u: (x, concatenated(y, u).int().cpu(), t.int().cpu(), u.int().cpu()),
    "short_lengths": lambda x, y, t, u: (x, y, t.short(), u.short()),
    "batch_major": lambda x, y, t, u: (x.transpose(0, 1).contiguous().transpose(0, 1), y, t, u),
    "class_major": lambda x, y, t, u: (x.permute(1, 2, 0).contiguous().permute(2, 0, 1), y, t, u),
    "unbatched": lambda x, y, t, u: (x[:, 0], y[0], t[0], u[0]),
    "unbatched_tuples": lambda x, y, t, u: (x[:, 0], y[0], (10,), (4,)),
}


@each_form
@pytest.mark.parametrize("form", FORMS)
def test_accepted_forms(device, ours, form):
    logits, *batch = FORMS[form](*ctc_batch(device))
    for reduction in REDUCTIONS:
        found = step(ours, logits, *batch, reduction=reduction)
        assert_near(found, step(torch_ctc, logits.double(), *batch, reduction=reduction), 1e-6)
        assert [part.dtype for part in found] == [torch.float32] * 2


@pytest.mark.parametrize("name", REAL_CTC)
def test_real_output(device, name):
    logits, targets = real(f"ctc/{name}/logits", device), real(f"ctc/{name}/labels", device).long()
    arguments = targets, (len(logits),), (len(targets),), logits.shape[1] - 1, "sum"
    found = step(kiln.torch.ctc_loss_from_logits, logits, *arguments)
    assert_near(found, step(torch_ctc, logits.double(), *arguments), 1e-5)

    log_probs = logits.log_softmax(1)
    loss, grad = step(torch.nn.functional.ctc_loss, log_probs.double(), *arguments)
    assert_near(
        step(kiln.torch.ctc_loss, log_probs, *arguments), (loss, grad - log_probs.double().exp()), 1e-5
    )


def test_module(device):
    logits, *batch = ctc_batch(device)
    batch[1][0] = 3
    ours, theirs = (module(6, "none", True) for module in (kiln.torch.CTCLoss, torch.nn.CTCLoss))
    assert_near([ours(logits.log_softmax(2), *batch)], [theirs(logits.log_softmax(2), *batch)])


def test_batch_first(device):
    logits, *batch = ctc_batch(device)
    loss, grad = step(kiln.torch.ctc_loss_from_logits, logits.transpose(0, 1), *batch, batch_first=True)
    assert_near((loss, grad.transpose(0, 1)), step(torch_ctc, logits, *batch))


@each_form
def test_no_alignment(device, ours):
    logits, *batch = ctc_batch(device)
    batch[1][0] = 4
    expected = step(torch_ctc, logits, *batch, zero_infinity=True)
    assert_near(step(ours, logits, *batch, zero_infinity=True), expected)
    loss, grad = step(ours, logits, *batch)
    assert loss == torch_ctc(logits, *batch) == torch.inf
    assert_near([grad], expected[1:])


def test_the_gradient_is_pytorchs_less_its_softmax_term(device):
    values, targets, frames, labels = ctc_batch(device)
    loss, grad = step(torch.nn.functional.ctc_loss, values.double(), targets, frames, labels, reduction="sum")
    counts = torch.arange(len(values), device=device)[:, None] < frames
    expected = loss, grad - values.double().exp() * counts[..., None]
    assert_near(step(kiln.torch.ctc_loss, values, targets, frames, labels, reduction="sum"), expected, 1e-6)


def test_bad_arguments(device):
    logits, targets, frames, labels = ctc_batch(device)
    with pytest.raises(ValueError, match="reduction"):
        kiln_ctc(logits, targets, frames, labels, reduction="average")
    with pytest.raises(ValueError, match="add up to the 12"):
        kiln_ctc(logits, targets.flatten(), frames, labels.cpu())
    with pytest.raises(ValueError, match=r"expected \[T, B, V\]"):
        kiln_ctc(logits[None], targets, frames, labels)
    with pytest.raises(TypeError, match="integers"):
        kiln_ctc(logits, targets, frames.float(), labels)
    with raises_by_the_next_wait(kiln.BadArgument, match="input_lengths"):
        kiln_ctc(logits, targets, frames + 1, labels)
    with raises_by_the_next_wait(kiln.BadArgument, match="label_lengths"):
        kiln_ctc(logits, targets, frames, labels[:2])
    with raises_by_the_next_wait(kiln.BadArgument, match="labels"):
        kiln_ctc(logits, targets, frames, labels, blank=2)


def test_a_sum_past_float32_is_infinite(device):
    log_probs = torch.full((1, 2, 2), -3e38, device=device)
    arguments = log_probs, torch.ones(2, 1, dtype=torch.long, device=device), (1, 1), (1, 1)
    assert kiln.torch.ctc_loss(*arguments, reduction="none").isfinite().all()
    assert kiln.torch.ctc_loss(*arguments, reduction="sum") == torch.inf
