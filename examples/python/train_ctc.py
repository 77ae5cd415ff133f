"""Trains one small model twice, with PyTorch's CTC and with kiln's, and prints both loss curves.

The task is generated: each label sounds for a few frames, as a noisy copy of its own pattern.
"""

import argparse
from collections.abc import Callable

import torch
from torch import Tensor, nn

import kiln.torch

CLASSES, FEATURES, HIDDEN = 12, 16, 32
BATCH, MAX_LABELS, FRAMES_PER_LABEL = 8, 10, 4
NOISE = 0.7
STEPS_PER_LINE = 25


def draw_batch(patterns: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Features [B, FEATURES, T], padded labels, and each item's frames and labels."""
    label_lengths = torch.randint(3, MAX_LABELS + 1, (BATCH,))
    labels = torch.randint(1, CLASSES, (BATCH, int(label_lengths.max())))
    sounds = labels.repeat_interleave(FRAMES_PER_LABEL, dim=1)
    sounds[:, ::FRAMES_PER_LABEL] = 0  # a pause, which tells equal neighbours apart
    features = patterns[sounds] + NOISE * torch.randn(*sounds.shape, FEATURES)
    return features.transpose(1, 2), labels, label_lengths * FRAMES_PER_LABEL, label_lengths


def train(ctc_loss: Callable[..., Tensor], steps: int, device: str) -> Tensor:
    """Gives each step's loss. The seed gives every run the same weights and batches."""
    torch.manual_seed(0)
    patterns = torch.randn(CLASSES, FEATURES)
    model = nn.Sequential(
        nn.Conv1d(FEATURES, HIDDEN, 5, padding=2), nn.Tanh(), nn.Conv1d(HIDDEN, CLASSES, 1)
    ).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    curve = []
    for _ in range(steps):
        features, labels, input_lengths, label_lengths = draw_batch(patterns)
        log_probs = model(features.to(device)).permute(2, 0, 1).log_softmax(-1)
        loss = ctc_loss(log_probs, labels.to(device), input_lengths, label_lengths)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        curve.append(loss.detach())
    return torch.stack(curve).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    # TF32's coarse rounding would part the curves by more than the two losses do.
    torch.backends.cudnn.allow_tf32 = False

    theirs = train(nn.functional.ctc_loss, arguments.steps, arguments.device)
    ours = train(kiln.torch.ctc_loss, arguments.steps, arguments.device)

    print(f"{'step':>5} {'PyTorch':>10} {'kiln':>10}")
    for step in sorted({*range(0, arguments.steps, STEPS_PER_LINE), arguments.steps - 1}):
        print(f"{step + 1:5} {theirs[step]:10.6f} {ours[step]:10.6f}")
    print(f"largest relative difference at any step: {((ours - theirs) / theirs).abs().max():.1e}")


if __name__ == "__main__":
    main()
