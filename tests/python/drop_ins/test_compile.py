"""Whole graphs under torch.compile, and the operators behind them."""

import pytest
import torch
import torch._inductor.config

import kiln.torch
from kiln.torch import k2
from tests.python.drop_ins.batches import assert_near, ctc_batch, kiln_ctc, rnnt_batch, step


@pytest.fixture
def compiled(device):
    backend = "inductor" if device == "cuda" else "aot_eager"
    with torch._inductor.config.patch(compile_threads=1, fx_graph_cache=False):
        yield lambda function, **options: torch.compile(function, fullgraph=True, backend=backend, **options)
    torch.compiler.reset()


def test_ctc_with_changing_shapes(device, compiled):
    function = compiled(kiln_ctc, dynamic=True)
    for frames in (12, 15):
        batch = ctc_batch(device, frames)
        assert_near(step(function, *batch, scale=3.0), step(kiln_ctc, *batch, scale=3.0))


def test_half_logits_with_tuples_of_lengths(device, compiled, requests):
    def loss(logits):
        return kiln.torch.ctc_loss_from_logits(logits, targets, (12, 9, 2), (4, 3, 0), inplace=True)

    logits, targets, *_ = ctc_batch(device)
    logits[..., 5] = -27
    function = compiled(loss)
    for scale, entries in ((1024.0, slice(None)), (2.0**30, 5)):
        found, expected = (step(each, logits.half(), scale=scale) for each in (function, loss))
        assert_near((found[0], found[1][..., entries]), (expected[0], expected[1][..., entries]), 2**-11)
    with torch.no_grad():
        assert_near([function(logits.half().requires_grad_())], expected[:1])
    assert not requests[-1]["grad"]


def test_pruned_and_full_transducer(device, compiled):
    def loss(logits):
        am, lm = logits[:, :, 0], logits[:, 0]
        simple, starts = kiln.torch.rnnt_simple_loss(am, lm, *batch, prune_width=3)
        encoded, predicted = kiln.torch.prune_joiner_inputs(am, lm, starts, 3)
        return (
            simple + kiln.torch.rnnt_pruned_loss(encoded * predicted, *batch, starts) + full(logits, *batch)
        )

    (logits, *batch), full = rnnt_batch(device), kiln.torch.RNNTLoss(reduction="none")
    assert_near(step(compiled(loss), logits), step(loss, logits))


@pytest.mark.parametrize("loss", ["rnnt_loss", "tdt_loss"])
def test_a_late_gradient_comes_from_the_factors(device, compiled, requests, loss):
    def function(logits):
        durations = [[0, 1]] if loss == "tdt_loss" else []
        return getattr(kiln.torch, loss)(logits, *batch, *durations, blank=0, reduction="none")

    logits, *batch = rnnt_batch(device)
    found = step(compiled(function), logits.half(), scale=64.0)
    assert "factors" in requests[-1]
    assert_near(found, step(function, logits.half(), scale=64.0), 2**-10)


def test_smoothed_and_tdt_losses(device, compiled):
    def loss(logits):
        both = k2.rnnt_loss_smoothed(
            logits[:, 0], logits[:, :, 0], batch[0], 0, boundary=boundary, reduction="none"
        )
        return both + kiln.torch.tdt_loss(logits, *batch, [0, 1], 0, reduction="none", sigma=0.05)

    logits, *batch = rnnt_batch(device)
    boundary = torch.nn.functional.pad(torch.stack(batch[:0:-1], 1), (2, 0))
    assert_near(step(compiled(loss), logits), step(loss, logits))


def test_inference(device, compiled):
    def infer(head, log_probs):
        boxes, scores = head[0, :4].T, head[0, 4]
        return (
            boxes[kiln.torch.nms(boxes, scores, 0.5)],
            kiln.torch.batched_nms(boxes, scores, head[0, 5] > 0.5, 0.5),
            kiln.torch.yolo_detections(head, 3, extras=2),
            kiln.torch.forced_align(log_probs, *batch),
        )

    logits, *batch = ctc_batch(device)
    inputs = torch.rand(2, 9, 50).to(device), logits.transpose(0, 1).log_softmax(2)
    torch.testing.assert_close(compiled(infer)(*inputs), infer(*inputs), rtol=0, atol=0)
