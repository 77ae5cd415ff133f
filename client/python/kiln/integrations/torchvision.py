"""Makes torchvision's detection models use kiln for everything between their heads and their detections."""

import functools
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.models.detection import _utils, rpn

from kiln.integrations._guards import are_counts, are_fractions, are_readable
from kiln.integrations._patches import Patches
from kiln.torch._host import Array, fill, to_device

__all__ = ["VERSIONS", "disable", "enable"]

VERSIONS = ("0.26", "0.29")

_MAX_LOG_SCALE = math.log(62.5)  # where `nms` clamps the deltas of a size
_MIN_ROI_SIZE = 0.01
_KEPT_LEVEL_TABLES = 8
_PROPOSAL_STEPS = {
    name: getattr(rpn.RegionProposalNetwork, name, None) for name in ("filter_proposals", "_get_top_n_idx")
}

_Sizes = Sequence[tuple[int, int]]


def enable(*, any_version: bool = False) -> None:
    """Raises `kiln.Unsupported` for a version that is not in `VERSIONS`, unless `any_version`."""
    _patches.enable(any_version)


def disable() -> None:
    """Gives the library its own methods back."""
    _patches.disable()


def _retinanet(self: Any, head_outputs: Any, anchors: Any, image_shapes: _Sizes) -> Any:
    logits, deltas = head_outputs["cls_logits"], head_outputs["bbox_regression"]
    if not (are_readable(*logits, *deltas, *anchors[0]) and _fits(self) and _is_plain(self.box_coder)):
        return NotImplemented
    found = _nms(
        image_shapes,
        **_decoding(self.box_coder, _joined(deltas, 1), _stacked([_joined(own, 0) for own in anchors])),
        **_by_level(self, logits),
        score_threshold=float(self.score_thresh),
    )
    return _by_image(found, logits[0].device)


def _fcos(self: Any, head_outputs: Any, anchors: Any, image_shapes: _Sizes) -> Any:
    logits, distances = head_outputs["cls_logits"], head_outputs["bbox_regression"]
    centreness = head_outputs["bbox_ctrness"]
    if not (are_readable(*logits, *distances, *centreness, *anchors[0]) and _fits(self)):
        return NotImplemented
    boxes = self.box_coder.decode(_joined(distances, 1), _stacked([_joined(own, 0) for own in anchors]))
    if not (boxes[..., 2:] >= boxes[..., :2]).all():  # `nms` would order such corners
        return NotImplemented
    # A score is the root of the product of the two probabilities, which keeps the products' order.
    found = _nms(
        image_shapes,
        boxes=boxes,
        objectness=_joined(centreness, 1),
        **_by_level(self, logits),
        score_threshold=float(self.score_thresh) ** 2,
    )
    return _by_image(found | {"scores": np.sqrt(found["scores"])}, boxes.device)


def _ssd(self: Any, head_outputs: Any, image_anchors: Any, image_shapes: _Sizes) -> Any:
    logits, deltas = head_outputs["cls_logits"], head_outputs["bbox_regression"]
    if not (are_readable(logits, deltas, *image_anchors) and _fits(self) and _is_plain(self.box_coder)):
        return NotImplemented
    found = _nms(
        image_shapes,
        **_decoding(self.box_coder, deltas, _stacked(image_anchors)),
        **_suppression(self),
        scores=logits.softmax(2)[..., 1:],
        score_threshold=float(self.score_thresh),
        top_k_per_class=self.topk_candidates,
    )
    return _by_image(found, logits.device, first_label=1)


def _roi_heads(
    self: Any, class_logits: Any, box_regression: Any, proposals: Any, image_shapes: _Sizes
) -> Any:
    if not (
        are_readable(class_logits, box_regression, *proposals)
        and box_regression.numel() == 4 * class_logits.numel()
        and are_fractions(self.score_thresh, self.nms_thresh)
        and are_counts(self.detections_per_img)
        and _is_plain(self.box_coder)
    ):
        return NotImplemented
    counts = [len(own) for own in proposals]
    scores = class_logits.softmax(1)[None, :, 1:].split_with_sizes(counts, 1)
    deltas = box_regression.reshape(1, *class_logits.shape, 4)[:, :, 1:].split_with_sizes(counts, 1)
    images = []
    for image, anchors in enumerate(proposals):  # their numbers differ
        found = _nms(
            image_shapes[image : image + 1],
            **_decoding(self.box_coder, deltas[image], anchors),
            **_suppression(self),
            scores=scores[image],
            score_threshold=float(self.score_thresh),
            min_size=_MIN_ROI_SIZE,
        )
        images += _by_image(found, anchors.device, first_label=1)
    return tuple([image[name] for image in images] for name in ("boxes", "scores", "labels"))


def _proposals(self: Any, images: Any, features: Any, targets: Any = None) -> Any:
    """This takes the place of the whole `forward`, which would decode every anchor before it filters."""
    if self.training:
        return NotImplemented
    maps = list(features.values())
    with torch.no_grad():  # the library detaches its proposals
        are_maps_readable = are_readable(*maps)
    if not (
        are_maps_readable
        and not torch.is_autocast_enabled(maps[0].device.type)
        and all(
            getattr(getattr(self, name), "__func__", None) is own for name, own in _PROPOSAL_STEPS.items()
        )
        and are_fractions(self.score_thresh, self.nms_thresh)
        and self.score_thresh < 1
        and are_counts(self.pre_nms_top_n(), self.post_nms_top_n())
        and self.min_size >= 0
        and _is_plain(self.box_coder)
    ):
        return NotImplemented
    logits, deltas = self.head(maps)
    anchors = _stacked(self.anchor_generator(images, maps))
    lengths, shape = tuple(level.numel() // len(level) for level in logits), anchors.shape[:2]
    logits, deltas = _by_cell(logits), _by_cell(deltas)
    # The logits are compared as they are, because the sigmoid would round the best ones to ties.
    least = self.score_thresh
    found = _nms(
        images.image_sizes,
        **_decoding(self.box_coder, deltas.reshape(*shape, 4), anchors),
        scores=logits.reshape(shape),
        classes=_levels(lengths, logits.device).expand(shape),
        score_threshold=math.log(least / (1 - least)) if least else None,
        levels=np.array(lengths, np.int32),
        top_k=self.pre_nms_top_n(),
        min_size=float(self.min_size),
        iou_threshold=float(self.nms_thresh),
        max_total=self.post_nms_top_n(),
    )
    return list(to_device(found["boxes"], anchors.device).split_with_sizes(found["counts"].tolist())), {}


def _by_cell(maps: Sequence[Tensor]) -> Tensor:
    """Puts maps [B, C, H, W] in the anchors' order, which is by level, then by cell, and then by channel."""
    with torch.no_grad():
        return torch.cat([each.flatten(2).mT for each in maps], 1)


@functools.lru_cache(_KEPT_LEVEL_TABLES)
def _levels(lengths: tuple[int, ...], device: torch.device) -> Tensor:
    """Each anchor's level. The benchmark row `post-torchvision-faster-rcnn-gpu` gains from keeping it."""
    levels = torch.empty(sum(lengths), dtype=torch.int32, device=device)
    for number, level in enumerate(levels.split_with_sizes(lengths)):
        level.fill_(number)
    if levels.is_cuda:
        torch.cuda.current_stream(device).synchronize()  # other streams may use the table
    return levels


def _fits(model: Any) -> bool:
    return are_fractions(model.score_thresh, model.nms_thresh) and are_counts(
        model.topk_candidates, model.detections_per_img
    )


def _is_plain(coder: Any) -> bool:
    return (
        type(coder) is _utils.BoxCoder
        and coder.bbox_xform_clip == _MAX_LOG_SCALE
        and all(0 < weight < math.inf for weight in coder.weights)
    )


def _decoding(coder: Any, deltas: Tensor, anchors: Tensor) -> dict[str, Any]:
    return {"boxes": deltas, "anchors": anchors, "delta_weights": np.array(coder.weights, np.float32)}


def _suppression(model: Any) -> dict[str, Any]:
    return {"iou_threshold": float(model.nms_thresh), "max_total": model.detections_per_img}


def _by_level(model: Any, logits: Sequence[Tensor]) -> dict[str, Any]:
    return _suppression(model) | {
        "scores": _joined(logits, 1),
        "sigmoid": True,
        "levels": np.array([level.shape[1] for level in logits], np.int32),
        "top_k": model.topk_candidates,
    }


def _nms(sizes: _Sizes, **parameters: Any) -> dict[str, Array]:
    clip = np.array([(width, height) for height, width in sizes], np.float32)
    return fill("nms", parameters | {"clip": clip, "return_boxes": True}, {})


def _by_image(found: dict[str, Array], device: torch.device, first_label: int = 0) -> list[dict[str, Tensor]]:
    counts = found["counts"].tolist()
    fields = found["boxes"], found["scores"], found["classes"].astype(np.int64) + first_label
    images = zip(*(to_device(field, device).split_with_sizes(counts) for field in fields), strict=True)
    return [{"boxes": boxes, "scores": scores, "labels": labels} for boxes, scores, labels in images]


def _stacked(images: Sequence[Tensor]) -> Tensor:
    return images[0][None] if len(images) == 1 else torch.stack(images)


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenates them. The models split one tensor into levels, and that is found again without a copy."""
    first = parts[0]
    *starts, length = accumulate((part.shape[axis] for part in parts), initial=0)
    if all(
        part.untyped_storage().data_ptr() == first.untyped_storage().data_ptr()
        and part.stride() == first.stride()
        and part.storage_offset() == first.storage_offset() + start * first.stride(axis)
        for part, start in zip(parts, starts, strict=True)
    ):
        return first.as_strided((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.stride())
    return torch.cat(parts, axis)


_MODELS = "torchvision.models.detection"
_patches = Patches(
    "torchvision",
    VERSIONS,
    {
        f"{_MODELS}.retinanet.RetinaNet.postprocess_detections": _retinanet,
        f"{_MODELS}.fcos.FCOS.postprocess_detections": _fcos,
        f"{_MODELS}.ssd.SSD.postprocess_detections": _ssd,
        f"{_MODELS}.roi_heads.RoIHeads.postprocess_detections": _roi_heads,
        f"{_MODELS}.rpn.RegionProposalNetwork.forward": _proposals,
    },
)
