"""Half-precision gradients, autocast and GradScaler."""

from functools import partial

import pytest
import torch

from tests.python.drop_ins.batches import CTC, REDUCTIONS, assert_near, each_loss, kiln_ctc, step

either_way = pytest.mark.parametrize("inplace", [False, True], ids=["apart", "inplace"])
each_half = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@each_loss
@each_half
@either_way
def test_only_rounding_is_lost(device, loss, dtype, inplace):
    logits, *batch = loss.batch(device)
    logits = logits.to(dtype)
    for reduction in REDUCTIONS:
        uneven = torch.tensor([3.0, 50.0, 700.0], device=device) if reduction == "none" else 0.7
        for scale in (1.0, 1024.0, uneven):
            found = step(loss.ours, logits, *batch, scale=scale, reduction=reduction, inplace=inplace)
            expected = step(loss.peer, logits.float(), *batch, scale=scale, reduction=reduction)
            assert [part.dtype for part in found] == [torch.float32, dtype]
            assert_near(found[:1], expected[:1])
            assert_near(found[1:], expected[1:], torch.finfo(dtype).eps / 2)


@each_loss
@either_way
@pytest.mark.parametrize(("logit", "scale"), [(-17, 2.0**15), (-27, 2.0**30)])
def test_small_entries_do_not_underflow(device, loss, inplace, logit, scale):
    logits, *batch = loss.batch(device)
    logits[..., 5] = logit
    expected = step(loss.peer, logits.half().float(), *batch, scale=scale)[1][..., 5]
    assert expected.any()
    assert not (expected / scale).half().any()
    found = step(loss.ours, logits.half(), *batch, scale=scale, inplace=inplace)[1][..., 5]
    assert_near([found], [expected], 2**-10)


@each_loss
@either_way
def test_an_infinite_or_nan_scale_reaches_the_gradient(device, loss, inplace):
    logits, *batch = loss.batch(device)
    for scale in (torch.inf, torch.nan):
        assert not step(loss.ours, logits.half(), *batch, scale=scale, inplace=inplace)[1].isfinite().all()


@each_half
def test_autocast_around_the_drop_in(device, dtype):
    inputs, *batch = CTC.batch(device)
    layer = torch.nn.Linear(7, 7, device=device)
    with torch.autocast(device, dtype):
        ours, theirs = (function(layer(inputs), *batch) for function in (kiln_ctc, CTC.peer))
    assert ours.dtype == theirs.dtype
    assert_near([ours], [theirs])
    grads = (torch.autograd.grad(found, layer.weight) for found in (ours, theirs))
    assert_near(*grads, 2 * torch.finfo(dtype).eps)


@each_loss
@either_way
def test_grad_scaler_skips_overflows_and_then_trains_as_the_peer_does(device, loss, inplace):
    def train(function):
        torch.manual_seed(1)
        layer = torch.nn.Linear(7, 7, device=device)
        start, scales = layer.weight.detach().clone(), []
        optimizer = torch.optim.SGD(layer.parameters(), 0.01)
        scaler = torch.amp.GradScaler(device, init_scale=2.0**24, backoff_factor=2.0**-7)
        for _ in range(5):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                found = function(layer(inputs), *batch, reduction="sum")
            scaler.scale(found).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, layer.weight.detach() - start

    inputs, *batch = loss.batch(device)
    ours = train(partial(loss.ours, inplace=inplace))
    theirs = train(lambda logits, *rest, **options: loss.peer(logits.float(), *rest, **options))
    assert ours[0] == theirs[0] == [2.0**17] + [2.0**10] * 4
    assert_near(ours[1:], theirs[1:], 2**-9)


@each_loss
def test_many_halves_get_their_gradient_in_the_backward_pass(device, loss, requests, monkeypatch):
    logits, *batch = loss.batch(device)
    monkeypatch.setattr("kiln.torch._loss.MAX_WIDENED_HALVES", logits.numel() - 1)
    found = step(loss.ours, logits.half(), *batch, scale=1024.0)
    assert [request.get("grad", True) for request in requests] == [False, True]
    assert_near(found[1:], step(loss.peer, logits.half().float(), *batch, scale=1024.0)[1:], 2**-11)
