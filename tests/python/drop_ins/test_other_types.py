"""Where a tensor belongs, anything else is refused by name."""

import pytest
import torch

import kiln.torch

LENGTHS = {"logit_lengths": [1], "target_lengths": [1]}
CTC_LENGTHS = {"input_lengths": [1], "target_lengths": [1]}
SIDES = {"angles": [0.0], "height": 1, "width": 1}

# Each function's tensors, and its other arguments.
CALLS = {
    "nms": ("boxes scores", {"iou_threshold": 0.5}),
    "batched_nms": ("boxes scores idxs", {"iou_threshold": 0.5}),
    "yolo_detections": ("head", {"num_classes": 1}),
    "forced_align": ("log_probs targets", {}),
    "ctc_loss": ("log_probs targets", CTC_LENGTHS),
    "ctc_loss_from_logits": ("logits targets", CTC_LENGTHS),
    "rnnt_loss": ("logits targets", LENGTHS),
    "rnnt_simple_loss": ("am lm targets", LENGTHS),
    "rnnt_pruned_loss": ("logits targets starts", LENGTHS),
    "prune_joiner_inputs": ("encoded predicted starts", {"prune_width": 2}),
    "conv2d": ("input weight bias", {}),
    "radon": ("image", {"angles": [0.0]}),
    "backproject": ("sinogram", SIDES),
    "fbp": ("sinogram", SIDES),
}


@pytest.mark.parametrize(
    ("function", "name"), [(function, name) for function in CALLS for name in CALLS[function][0].split()]
)
def test_a_tuple_is_no_tensor(function, name):
    tensors, others = CALLS[function]
    arguments = dict.fromkeys(tensors.split(), torch.ones(1, 1)) | others | {name: (1, 2)}
    with pytest.raises(TypeError, match=f"^{name}: found tuple"):
        getattr(kiln.torch, function)(**arguments)


def test_an_array_is_no_tensor_for_the_radon_module():
    with pytest.raises(TypeError, match=r"^image: found ndarray"):
        kiln.torch.Radon([0.0], 2, 2)(torch.ones(3, 3).numpy())
