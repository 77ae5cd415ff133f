"""kiln.torch.k2, called as icefall's models call k2, against the float64 reference."""

import sys
import types

import numpy as np
import pytest
import torch

import kiln
from kiln.torch import k2
from tests.python.drop_ins.batches import assert_near, raises_by_the_next_wait
from tests.support import loss_reference

FRAMES, LABELS = [9, 7, 5], [5, 3, 4]
each_topology = pytest.mark.parametrize("topology", ["regular", "modified", "constrained"])


def batch(device, dtype=torch.float32, frames=FRAMES):
    """lm, am, the symbols and the boundary."""
    lm, am = (torch.randn(3, rows, 6, dtype=dtype).to(device).requires_grad_() for rows in (6, 9))
    boundary = torch.tensor([[0, 0, *ends] for ends in zip(LABELS, frames, strict=True)], device=device)
    return lm, am, torch.randint(1, 6, (3, 5)).to(device), boundary


def reference(method, device, *tensors, **options):
    arrays = (each.detach().cpu().numpy() for each in tensors)
    found = getattr(loss_reference, method)(*arrays, np.array(FRAMES), np.array(LABELS), **options)
    return {name: torch.from_numpy(values).to(device) for name, values in found.items()}


@each_topology
@pytest.mark.parametrize(("am_only", "reduction"), [(0.0, "none"), (0.1, "none"), (0.1, "sum")])
def test_the_steps_of_a_pruned_transducer(device, topology, am_only, reduction):
    lm, am, symbols, boundary = batch(device)
    shared = {"boundary": boundary, "rnnt_type": topology, "delay_penalty": 0.02, "reduction": reduction}
    scales = torch.tensor([2.0, -1.0, 0.5] if reduction == "none" else 2.0, device=device)
    options = {
        "topology": topology,
        "delay_penalty": 0.02,
        "reduction": reduction,
        "grad_scale": scales.cpu().numpy(),
    }

    loss, (px_grad, py_grad) = k2.rnnt_loss_smoothed(
        lm, am, symbols, 0, 0.25, am_only, **shared, return_grad=True
    )
    smoothing = {
        "lm_only_scale": 0.25,
        "am_only_scale": am_only,
        "return_occupancies": True,
        "prune_width": 3,
    }
    expected = reference("rnnt_simple_loss", device, am, lm, symbols, **options, **smoothing)
    assert px_grad.shape == (3, 5, 9 + (topology == "regular"))
    assert not px_grad[:, :, 9:].any()
    found = loss.reshape(-1), px_grad[:, :, :9].mT, py_grad.mT, *torch.autograd.grad(loss, (am, lm), scales)
    assert_near(
        found,
        [expected[name] for name in ("loss", "label_occupancies", "blank_occupancies", "am_grad", "lm_grad")],
    )

    ranges = k2.get_rnnt_prune_ranges(px_grad, py_grad, boundary, 3)
    assert ranges.dtype == torch.int64
    assert torch.equal(ranges, expected["starts"][:, :, None] + torch.arange(3, device=device))
    encoded, predicted = k2.do_rnnt_pruning(am, lm, ranges)
    assert torch.equal(predicted[1, 4], lm[1, ranges[1, 4]])
    logits = (encoded + predicted).tanh()
    loss = k2.rnnt_loss_pruned(logits, symbols, ranges, 0, **shared)
    expected = reference(
        "rnnt_loss", device, logits, symbols, starts=ranges[:, :, 0].cpu().numpy(), **options
    )
    assert_near(
        [loss.reshape(-1), *torch.autograd.grad(loss, logits, scales)], [expected["loss"], expected["grad"]]
    )


@each_topology
def test_without_a_boundary_the_simple_loss_is_the_full_one(device, topology):
    lm, am, symbols, _ = batch(device)
    simple = k2.rnnt_loss_simple(lm, am, symbols, 0, rnnt_type=topology)
    full = k2.rnnt_loss(am[:, :, None] + lm[:, None], symbols, 0, rnnt_type=topology, delay_penalty=-1.0)
    assert_near(*((loss, *torch.autograd.grad(loss, (am, lm))) for loss in (simple, full)))


def test_gradcheck(device):
    lm, am, symbols, boundary = batch(device, torch.float64)
    rest = symbols, 0, 0.2, 0.1, boundary, "constrained", 0.1, "none"
    assert torch.autograd.gradcheck(
        lambda *both: k2.rnnt_loss_smoothed(*both, *rest), (lm, am), fast_mode=True
    )


def test_an_item_too_short_for_the_width_widens_it_with_a_warning(device):
    lm, am, symbols, boundary = batch(device, frames=[9, 7, 1])
    _, grads = k2.rnnt_loss_simple(lm, am, symbols, 0, boundary, return_grad=True)
    with pytest.warns(UserWarning, match="s_range: found 2, and raised it to 5"):
        ranges = k2.get_rnnt_prune_ranges(*grads, boundary, 2)
    assert ranges.shape == (3, 9, 5)
    assert k2.rnnt_loss_pruned(
        sum(k2.do_rnnt_pruning(am, lm, ranges)), symbols, ranges, 0, boundary
    ).isfinite()
    assert k2.get_rnnt_prune_ranges(*grads, boundary, 50).shape == (3, 9, 6)


def test_export_names_what_to_call_in_place_of_the_pruning(device):
    class Pruning(torch.nn.Module):
        def forward(self, px_grad, py_grad, boundary):
            return k2.get_rnnt_prune_ranges(px_grad, py_grad, boundary, 3)

    lm, am, symbols, boundary = batch(device)
    _, grads = k2.rnnt_loss_simple(lm, am, symbols, 0, boundary, return_grad=True)
    with pytest.raises(kiln.Unsupported, match="rnnt_simple_loss with prune_width"):
        torch.export.export(Pruning(), (*grads, boundary))


def test_the_hat_loss_gives_the_blank_a_sigmoid(device):
    _, _, symbols, boundary = batch(device)
    logits, ranges = torch.randn(3, 9, 6, 6).to(device), torch.arange(6, device=device).expand(3, 9, 6)
    blank = logits[..., :1].sigmoid()
    chances = torch.cat([blank, (1 - blank) * logits[..., 1:].softmax(3)], 3)
    loss = k2.rnnt_loss_pruned(logits, symbols, ranges, 0, boundary, reduction="none", use_hat_loss=True)
    assert_near([loss], [reference("rnnt_loss", device, chances.log(), symbols)["loss"]])


def test_bad_arguments_are_refused_by_name(device):
    lm, am, symbols, boundary = batch(device)
    _, (px_grad, py_grad) = k2.rnnt_loss_simple(lm, am, symbols, 0, boundary, return_grad=True)
    for match, call in {
        "rnnt_type: found 'other'": lambda: k2.rnnt_loss_simple(lm, am, symbols, 0, boundary, "other"),
        r"boundary: found the shape \[3, 2\]": lambda: k2.rnnt_loss_simple(
            lm, am, symbols, 0, boundary[:, 2:]
        ),
        "ranges: found an s_range of 1": lambda: k2.rnnt_loss_pruned(
            am[:, :, None], symbols, am[:, :, :1].long(), 0, boundary, "constrained"
        ),
        r"boundary\[0\]: found \[0, 0, 5, 9\].* T up to 6": lambda: k2.rnnt_loss_simple(
            am, lm, symbols, 0, boundary.cpu()
        ),
        "symbols: found 5 in 3 frames": lambda: k2.rnnt_loss_simple(
            lm, am[:, :3], symbols, 0, None, "modified"
        ),
        "s_range: found 0": lambda: k2.get_rnnt_prune_ranges(px_grad, py_grad, boundary, 0),
        "px_grad: found the shape": lambda: k2.get_rnnt_prune_ranges(py_grad, px_grad, boundary, 3),
        "am, lm and ranges": lambda: k2.do_rnnt_pruning(lm, am, symbols[:, :, None]),
        "logits and ranges": lambda: k2.rnnt_loss_pruned(am[:, :, None], symbols, symbols[:, :, None], 0),
    }.items():
        with pytest.raises(kiln.BadArgument, match=match):
            call()
    boundary[2, 3] = 3
    with raises_by_the_next_wait(kiln.BadArgument, r"(boundary|input_lengths)\[2\]: found"):
        k2.rnnt_loss_simple(lm, am, symbols, 0, boundary, "modified")
    boundary[1, 1] = 2
    with raises_by_the_next_wait(kiln.BadArgument, r"(boundary|input_lengths)\[1\]: found"):
        k2.rnnt_loss_simple(lm, am, symbols, 0, boundary)


def test_other_names_come_from_k2_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "k2", types.SimpleNamespace(RaggedTensor=list))
    assert k2.RaggedTensor is list
    monkeypatch.setitem(sys.modules, "k2", None)
    with pytest.raises(AttributeError, match="has no RaggedTensor, and k2 itself cannot be imported"):
        _ = k2.RaggedTensor
