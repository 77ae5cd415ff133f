"""The losses in the ways that training loops use autograd."""

from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import kiln.torch
from tests.python.drop_ins.batches import CTC, REDUCTIONS, assert_near, ctc_batch, each_loss, rnnt_batch, step

either_way = pytest.mark.parametrize("inplace", [False, True], ids=["apart", "inplace"])
gradcheck = partial(torch.autograd.gradcheck, fast_mode=True, atol=1e-8, rtol=1e-6, check_batched_grad=True)


@each_loss
@either_way
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradcheck(device, loss, inplace, reduction):
    logits, *batch = loss.batch(device)
    function = partial(loss.ours, reduction=reduction, inplace=inplace)
    assert gradcheck(lambda values: function(values.clone(), *batch), logits.double().requires_grad_())


def test_gradcheck_of_log_probabilities(device):
    values, *batch = ctc_batch(device)
    assert gradcheck(lambda x: kiln.torch.ctc_loss(x, *batch), values.double().requires_grad_())


def test_gradcheck_of_the_simple_loss(device):
    logits, *batch = rnnt_batch(device)
    halves = [part.double().requires_grad_() for part in (logits[:, :, 0], logits[:, 0])]
    assert gradcheck(lambda am, lm: kiln.torch.rnnt_simple_loss(am, lm, *batch)[0], halves)


@either_way
def test_float64_keeps_its_precision(device, inplace):
    logits, *batch = ctc_batch(device)
    expected = step(lambda x: torch.nn.functional.ctc_loss(x.log_softmax(2), *batch), logits.double())
    assert_near(
        step(kiln.torch.ctc_loss_from_logits, logits.double(), *batch, inplace=inplace), expected, 1e-13
    )


@each_loss
@either_way
def test_each_item_has_its_own_weight(device, loss, inplace):
    logits, *batch = loss.batch(device)
    options = {"reduction": "none", "scale": torch.tensor([0.3, 0.0, -2.0], device=device)}
    found = step(loss.ours, logits, *batch, inplace=inplace, **options)
    assert_near(found, step(loss.peer, logits, *batch, **options))


@each_loss
@either_way
def test_accumulation(device, loss, inplace):
    inputs, *batch = loss.batch(device)
    layer, grads = torch.nn.Linear(7, 7, device=device), []
    for function in (partial(loss.ours, inplace=inplace), loss.peer):
        layer.zero_grad()
        for turn in (1, 2, 3):
            share = function(layer(inputs * turn), *batch)
            share /= 3
            share.backward()
        grads.append([layer.weight.grad, layer.bias.grad])
    assert_near(*grads)


@each_loss
@either_way
def test_retain_graph(device, loss, inplace):
    logits, *batch = loss.batch(device)
    expected = step(loss.peer, logits, *batch)[1]
    found = loss.ours(logits.requires_grad_().clone(), *batch, inplace=inplace)
    for scale, retain in ((1, True), (3, True), (5, False)):
        (grad,) = torch.autograd.grad(found * scale, logits, retain_graph=retain)
        assert_near([grad], [expected * scale])
        grad.zero_()


@each_loss
@either_way
def test_checkpointing_with_another_reader(device, loss, inplace):
    def both(function, inputs):
        logits = inputs.tanh()
        return logits.square().mean() + function(logits, *batch)

    inputs, *batch = loss.batch(device)
    ours = partial(checkpoint, both, partial(loss.ours, inplace=inplace), use_reentrant=False)
    assert_near(step(ours, inputs), step(partial(both, loss.peer), inputs))


@each_loss
def test_hooks_save_the_finished_gradient(device, loss):
    logits, *batch = loss.batch(device)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: saved.to("cpu", copy=True), lambda kept: kept.to(device)
    ):
        found = step(loss.ours, logits, *batch, scale=3.0)
    assert_near(found, step(loss.peer, logits, *batch, scale=3.0))


@each_loss
@pytest.mark.parametrize(
    ("dtype", "in_a_step"), [(torch.float32, [True]), (torch.float16, [False, True])], ids=str
)
def test_only_a_needed_gradient_is_computed(device, loss, requests, dtype, in_a_step):
    logits, *batch = loss.batch(device)
    expected = step(loss.ours, logits.to(dtype), *batch, scale=2.0**16)[0]
    found = [loss.ours(logits.to(dtype), *batch)]
    for mode in (torch.no_grad, torch.inference_mode):
        leaf = logits.to(dtype, copy=True).requires_grad_()
        with mode():
            found.append(loss.ours(leaf, *batch, inplace=True))
    in_a_step = [True] if device == "cuda" else in_a_step  # where so few halves are widened
    assert [request.get("grad", True) for request in requests] == [*in_a_step, False, False, False]
    assert_near(found, [expected] * 3, 1e-6)


@each_loss
@either_way
def test_double_backward_is_refused(device, loss, inplace):
    logits, *batch = loss.batch(device)
    found = loss.ours(logits.requires_grad_().clone(), *batch, inplace=inplace)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(found, logits, create_graph=True)


@each_loss
def test_inplace_overwrites_the_logits_only_in_the_backward_pass(device, loss):
    leaf, *batch = loss.batch(device)
    logits = leaf.requires_grad_().clone()
    found = loss.ours(logits, *batch, inplace=True)
    assert torch.equal(logits, leaf)
    (grad,) = torch.autograd.grad(found, leaf)
    assert grad.data_ptr() == logits.data_ptr()
    assert_near([grad], step(loss.peer, leaf, *batch)[1:])


@each_loss
def test_inplace_never_corrupts_another_reader(device, loss):
    leaf, *batch = loss.batch(device)
    leaf.requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        loss.ours(leaf[:], *batch, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.ours(leaf.tanh(), *batch, inplace=True).backward()

    def then_read(function, logits):
        return function(logits, *batch) + logits.square().mean()

    ours = partial(then_read, partial(loss.ours, inplace=True))
    assert_near(step(ours, leaf), step(partial(then_read, loss.peer), leaf))


@each_loss
def test_inplace_leaves_expanded_logits_alone(device, loss):
    logits, *batch = loss.batch(device)
    found = step(lambda x: loss.ours(x[:1].expand_as(x), *batch, inplace=True), logits)
    assert_near(found, step(lambda x: loss.peer(x[:1].expand_as(x).contiguous(), *batch), logits))


@each_loss
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_callers_stream(device, loss):
    logits, *batch = loss.batch(device)
    expected = step(loss.peer, logits, *batch, scale=3.0)
    late, stream = torch.zeros_like(logits), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        found = step(loss.ours, late.copy_(logits), *batch, scale=3.0)
    stream.synchronize()
    assert_near(found, expected)


@either_way
def test_logits_too_large_to_go_inline(device, inplace):
    logits, *batch = ctc_batch(device, frames=40, classes=300)
    found = step(CTC.ours, logits, *batch, inplace=inplace)
    assert_near(found, step(CTC.peer, logits.double(), *batch), 1e-6)


@each_loss
def test_an_empty_batch(device, loss):
    logits, *batch = loss.batch(device)
    empty = logits[:, :0] if loss is CTC else logits[:0]
    found, grad = step(loss.ours, empty.half(), *(part[:0] for part in batch), scale=3.0)
    assert (found.item(), grad.shape) == (0, empty.shape)
