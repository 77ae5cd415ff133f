"""Small speech models, their ragged batches, and each way of taking their loss."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torchaudio.functional import rnnt_loss

import kiln.torch
from bench.common.drop_in_cases import FROM_LOGITS, KILN, NO_LOSS
from bench.losses.cases import CUDNN, CUDNN_GPU_LABELS, TORCHAUDIO
from tests.support.loss_workloads import Shape

FEATURES, HIDDEN = 80, 64


class Batch:
    """Items fall from full length to half. Batch number n is n frames and labels short of the shape."""

    def __init__(self, shape: Shape, number: int, device: str) -> None:
        frames, labels = shape.frames - number, shape.labels - number
        shares = torch.linspace(1, 0.5, shape.batch)
        self.frames: list[int] = (shares * frames).ceil().int().tolist()
        self.label_counts: list[int] = (shares * labels).ceil().int().tolist()
        torch.manual_seed(number)
        self.features = torch.randn(frames, shape.batch, FEATURES, device=device)
        self.labels = torch.randint(1, shape.classes, (shape.batch, labels), device=device)
        self.history = torch.nn.functional.pad(self.labels, (1, 0))


class Model:
    """Gives logits: [T, B, V] for CTC, as PyTorch wants them, and [B, T, U + 1, V] for RNN-T."""

    def __init__(self, shape: Shape, device: str) -> None:
        torch.manual_seed(0)
        nn = torch.nn
        self._encoder, self._output = nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, shape.classes)
        self._predictor = None
        self.layers = nn.ModuleList([self._encoder, self._output])
        if shape.method == "rnnt_loss":
            self._predictor = nn.Sequential(nn.Embedding(shape.classes, HIDDEN), nn.Linear(HIDDEN, HIDDEN))
            self.layers.append(self._predictor)
        self.layers.to(device)

    def __call__(self, batch: Batch) -> Any:
        hidden = self._encoder(batch.features)
        if self._predictor:
            hidden = hidden.transpose(0, 1).contiguous()[:, :, None] + self._predictor(batch.history)[:, None]
        return self._output(hidden.tanh())


def loss_of(side: str, shape: Shape, batch: Batch) -> Callable[[Any], Any]:
    """The mean loss from logits. Labels and lengths are put beforehand where that side wants them."""
    if side == NO_LOSS:
        # This stand-in loss writes a whole gradient once, mostly zeros, as any loss must.
        return lambda logits: logits.view(-1)[0].float() / shape.batch
    device = batch.labels.device
    lengths = batch.frames, batch.label_counts
    on_device = [torch.tensor(own, dtype=torch.int32, device=device) for own in lengths]
    if shape.method == "rnnt_loss":
        loss = functools.partial({KILN: kiln.torch.rnnt_loss, TORCHAUDIO: rnnt_loss}[side], blank=0)
        labels = batch.labels.int()
        return lambda logits: loss(logits, labels, *on_device)

    in_a_row = torch.cat([own[:count] for own, count in zip(batch.labels, batch.label_counts, strict=True)])
    for_cudnn = {CUDNN: (in_a_row.int().cpu(), *lengths), CUDNN_GPU_LABELS: (in_a_row.int(), *on_device)}
    targets = for_cudnn.get(side, (batch.labels, *lengths))
    if side == FROM_LOGITS:
        return lambda logits: kiln.torch.ctc_loss_from_logits(logits, *targets)
    ctc_loss = kiln.torch.ctc_loss if side == KILN else torch.nn.functional.ctc_loss
    return lambda logits: ctc_loss(logits.log_softmax(-1, dtype=torch.float32), *targets)
