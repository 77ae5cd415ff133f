"""kiln in place of the NMS, CTC, RNN-T and alignment functions of torchvision, PyTorch and torchaudio.

Every call goes to `kiln.default_client()`.
"""

from kiln.torch._align import forced_align
from kiln.torch._ctc import CTCLoss, ctc_loss, ctc_loss_from_logits
from kiln.torch._nms import batched_nms, nms
from kiln.torch._pruned import prune_joiner_inputs, rnnt_pruned_loss, rnnt_simple_loss
from kiln.torch._rnnt import RNNTLoss, rnnt_loss
from kiln.torch._yolo import Detections, yolo_detections

__all__ = [
    "CTCLoss",
    "Detections",
    "RNNTLoss",
    "batched_nms",
    "ctc_loss",
    "ctc_loss_from_logits",
    "forced_align",
    "nms",
    "prune_joiner_inputs",
    "rnnt_loss",
    "rnnt_pruned_loss",
    "rnnt_simple_loss",
    "yolo_detections",
]
