"""Losses and gradients in float64 by autograd, which on a GPU is quick enough to check whole batches.

Every item has its full length, and the blank is 0.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

# Bounds the memory of the float64 copies.
PART_ELEMENTS = 1 << 27

# Gives each item's loss from logits and labels.
Loss = Callable[[Any, Any], Any]


def ctc(logits: Any, labels: Any) -> Any:
    items, frames, _ = logits.shape
    log_probs = logits.log_softmax(-1).transpose(0, 1)
    lengths = [frames] * items, [labels.shape[1]] * items
    return torch.nn.functional.ctc_loss(log_probs, labels.long(), *lengths, reduction="none")


def rnnt(logits: Any, labels: Any) -> Any:
    log_probs = logits.log_softmax(-1)
    items, frames, _, _ = logits.shape
    picked = labels.long()[:, None, :, None].expand(items, frames, -1, 1)
    emit = log_probs[:, :, :-1].gather(3, picked)[..., 0]
    blank = log_probs[..., 0]
    # A prefix sum of the blanks lets one logcumsumexp cover all the frames of a label position.
    waits = (blank.cumsum(1) - blank).unbind(2)
    alpha = waits[0]
    for arc, wait in zip(emit.unbind(2), waits[1:], strict=True):
        alpha = wait + (alpha + arc - wait).logcumsumexp(1)
    return -(alpha[:, -1] + blank[:, -1, -1])


class Float64Answer:
    def __init__(self, loss: Loss, logits: Any, labels: Any) -> None:
        self._part_items = max(PART_ELEMENTS // logits[0].numel(), 1)
        self._grads: list[Any] = []
        losses = []
        for part, own_labels in zip(self._parts(logits), self._parts(labels), strict=True):
            wide = part.double().requires_grad_()
            values = loss(wide, own_labels)
            self._grads += torch.autograd.grad(values.sum(), wide)
            losses.append(values.detach())
        self.loss = torch.cat(losses).cpu().numpy()

    def error_of(self, grad: Any) -> float:
        """‖grad - float64‖ / ‖float64‖, over the whole batch."""
        return self._error(iter(self._parts(grad)))

    def error_of_rounding(self, dtype: Any) -> float:
        return self._error(exact.to(dtype) for exact in self._grads)

    def _parts(self, tensor: Any) -> Any:
        return tensor.detach().split(self._part_items)

    def _error(self, parts: Iterator[Any]) -> float:
        misses = [
            float(torch.linalg.vector_norm(part.to(exact) - exact))
            for part, exact in zip(parts, self._grads, strict=True)
        ]
        sizes = [float(torch.linalg.vector_norm(exact)) for exact in self._grads]
        return math.hypot(*misses) / math.hypot(*sizes)
