"""The RNN-T drop-ins against torchaudio, and the pruned loss against the full one."""

import pytest
import torch
import torchaudio

import kiln.torch
from tests.python.drop_ins.batches import REDUCTIONS, assert_near, real, rnnt_batch, step, torchaudio_rnnt
from tests.support import loss_reference


@pytest.mark.parametrize("options", [{}, {"blank": 0}, {"clamp": 0.1}, {"clamp": 0}], ids=str)
@pytest.mark.parametrize("fused", [True, False])
def test_options(device, options, fused):
    logits, *batch = rnnt_batch(device)
    values = logits if fused else logits.log_softmax(3)
    for reduction in REDUCTIONS:
        settings = options | {"reduction": reduction, "fused_log_softmax": fused}
        found = step(kiln.torch.rnnt_loss, values, *batch, **settings)
        assert_near(found, step(torchaudio_rnnt, values, *batch, **settings))


@pytest.mark.parametrize("name", ["word", "bentham1"])
def test_real_output(device, name):
    acoustic, targets = real(f"ctc/{name}/logits", device), real(f"ctc/{name}/labels", device)
    logits = acoustic[None, :, None] + torch.randn(len(targets) + 1, acoustic.shape[1], device=device)
    lengths = (torch.tensor([len(part)], dtype=torch.int32, device=device) for part in (acoustic, targets))
    batch = logits, targets[None], *lengths
    assert_near(step(kiln.torch.rnnt_loss, *batch), step(torchaudio_rnnt, *batch), 1e-4)


def test_module(device):
    logits, *batch = rnnt_batch(device)
    ours, theirs = (module(0, -1, "none") for module in (kiln.torch.RNNTLoss, torchaudio.transforms.RNNTLoss))
    assert_near(step(ours, logits, *batch), step(theirs, logits, *batch))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_fastemit(device, dtype):
    logits, *batch = rnnt_batch(device)
    arrays = (part.cpu().numpy() for part in (logits.to(dtype), *batch))
    expected = loss_reference.rnnt_loss(*arrays, blank=-1, fastemit=5.0)
    found = step(kiln.torch.RNNTLoss(reduction="none", fastemit=5.0), logits.to(dtype), *batch)
    expected = [torch.from_numpy(expected[name]).to(device) for name in ("loss", "grad")]
    assert_near(found, expected, 4 * torch.finfo(dtype).eps)
    with pytest.raises(ValueError, match="fastemit"):
        kiln.torch.rnnt_loss(logits, *batch, fastemit=-1)


def halves(device, dtype=torch.float32):
    return [torch.randn(3, rows, 7).to(device, dtype).requires_grad_() for rows in (6, 5)]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_simple_loss_is_the_loss_of_a_sum(device, reduction):
    (am, lm), (_, *batch) = halves(device), rnnt_batch(device)
    ours, starts = kiln.torch.rnnt_simple_loss(am, lm, *batch, reduction=reduction)
    theirs = torchaudio_rnnt(am[:, :, None] + lm[:, None], *batch, reduction=reduction)
    upstream = torch.rand_like(theirs)
    assert_near(*([loss, *torch.autograd.grad(loss, (am, lm), upstream)] for loss in (ours, theirs)))
    assert starts is None


def test_simple_loss_scales_before_it_rounds(device):
    (am, lm), (_, *batch) = halves(device, torch.float16), rnnt_batch(device)
    with torch.no_grad():
        am[..., 5] = -20
    ours = kiln.torch.rnnt_simple_loss(am, lm, *batch)[0]
    theirs = torchaudio_rnnt(am.float()[:, :, None] + lm.float()[:, None], *batch)
    found, expected = (torch.autograd.grad(loss * 2**15, am)[0][..., 5] for loss in (ours, theirs))
    assert expected.any()
    assert_near([found], [expected], 2e-3)


@pytest.mark.parametrize("width", [2, 3, 5, 7])
def test_pruned_loss_is_the_full_loss_with_other_nodes_closed(device, width):
    (am, lm), (_, *batch) = halves(device), rnnt_batch(device)
    starts = kiln.torch.rnnt_simple_loss(am, lm, *batch, prune_width=width)[1]
    arrays = (part.numpy(force=True) for part in (am, lm, *batch))
    chosen = loss_reference.rnnt_simple_loss(*arrays, blank=-1, prune_width=width)["starts"]
    assert starts.tolist() == chosen.tolist()

    encoded, predicted = kiln.torch.prune_joiner_inputs(am, lm, starts, width)
    assert encoded.shape == predicted.shape == (3, 6, width, 7)
    ours = kiln.torch.rnnt_pruned_loss((encoded + predicted).tanh(), *batch, starts)
    rows = torch.arange(5, device=device) - starts[..., None]
    closed = ((rows < 0) | (rows >= width))[..., None]
    full = (am[:, :, None] + lm[:, None]).tanh().log_softmax(3).masked_fill(closed, -1e4)
    theirs = torchaudio_rnnt(full, *batch, fused_log_softmax=False)
    assert_near(*([loss, *torch.autograd.grad(loss, (am, lm))] for loss in (ours, theirs)))


def test_simple_loss_has_no_second_derivative_and_no_needless_first(device, requests):
    (am, lm), (_, *batch) = halves(device), rnnt_batch(device)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(kiln.torch.rnnt_simple_loss(am, lm, *batch)[0], am, create_graph=True)
    with torch.no_grad():
        kiln.torch.rnnt_simple_loss(am, lm, *batch, prune_width=3)
    assert [request["grad"] for request in requests] == [True, False]
