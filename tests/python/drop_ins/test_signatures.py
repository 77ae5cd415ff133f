"""Positions, names and defaults are the peers'. kiln adds only keywords."""

import inspect

import pytest
import torch
import torchaudio
import torchvision

import kiln.torch

PAIRS = {
    "nms": (kiln.torch.nms, torchvision.ops.nms),
    "batched_nms": (kiln.torch.batched_nms, torchvision.ops.batched_nms),
    "ctc_loss": (kiln.torch.ctc_loss, torch.nn.functional.ctc_loss),
    "ctc_loss_from_logits": (kiln.torch.ctc_loss_from_logits, torch.nn.functional.ctc_loss),
    "CTCLoss": (kiln.torch.CTCLoss, torch.nn.CTCLoss),
    "CTCLoss.forward": (kiln.torch.CTCLoss.forward, torch.nn.CTCLoss.forward),
    "rnnt_loss": (kiln.torch.rnnt_loss, torchaudio.functional.rnnt_loss),
    "RNNTLoss": (kiln.torch.RNNTLoss, torchaudio.transforms.RNNTLoss),
    "RNNTLoss.forward": (kiln.torch.RNNTLoss.forward, torchaudio.transforms.RNNTLoss.forward),
    "forced_align": (kiln.torch.forced_align, torchaudio.functional.forced_align),
}


@pytest.mark.parametrize("name", PAIRS)
def test_signature(name):
    ours, theirs = (inspect.signature(function).parameters.values() for function in PAIRS[name])
    expected = [(p.name, p.kind, p.default) for p in theirs]
    if name == "ctc_loss_from_logits":
        expected[0] = ("logits", *expected[0][1:])
    assert [(p.name, p.kind, p.default) for p in ours if p.kind != p.KEYWORD_ONLY] == expected
    assert all(p.default is not p.empty for p in ours if p.kind == p.KEYWORD_ONLY)
