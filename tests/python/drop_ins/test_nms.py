"""nms, batched_nms and yolo_detections against torchvision."""

import pytest
import torch
import torchvision

import kiln
import kiln.torch
from tests.python.drop_ins.batches import real


def scene(device, count=500):
    corners = 100 * torch.rand(count, 2)
    boxes = torch.cat([corners, corners + 5 + 30 * torch.rand(count, 2)], 1)
    return boxes.to(device), (torch.randperm(count) / max(count, 1)).to(device)


def ranks(scores):
    """Scores in the same order without ties, which torchvision breaks in no stated way."""
    return -scores.float().argsort(descending=True, stable=True).argsort().float()


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("count", [0, 1, 500])
@pytest.mark.parametrize("threshold", [0, 0.5, 1.5])
def test_random_boxes(device, count, threshold):
    boxes, scores = scene(device, count)
    assert_same(kiln.torch.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_types_in_one_table(device, dtype):
    boxes, scores = scene(device)
    table = torch.cat([boxes, scores[:, None]], 1).to(dtype).requires_grad_()
    expected = torchvision.ops.nms(table[:, :4].float(), ranks(table[:, 4]), 0.4)
    assert_same(kiln.torch.nms(table[:, :4], table[:, 4], 0.4), expected)


CLASSES = {
    "int64": lambda idxs: idxs,
    "uint8": lambda idxs: idxs.byte(),
    "float": lambda idxs: idxs.float(),
    "bfloat16": lambda idxs: idxs.bfloat16() / 2,
    "negative": lambda idxs: idxs - 2,
    "huge": lambda idxs: idxs << 32,
}


@pytest.mark.parametrize("kind", CLASSES)
def test_classes(device, kind):
    (boxes, scores), idxs = scene(device), torch.randint(5, (500,), device=device)
    expected = torchvision.ops.batched_nms(boxes, scores, idxs, 0.3)
    assert_same(kiln.torch.batched_nms(boxes, scores, CLASSES[kind](idxs), 0.3), expected)


def test_no_boxes_of_any_shape(device):
    arguments = *[torch.empty(0, device=device)] * 3, 0.5
    assert_same(kiln.torch.batched_nms(*arguments), torchvision.ops.batched_nms(*arguments))


def test_real_faces(device):
    boxes, scores = real("faces/boxes", device)[0], real("faces/scores", device)[0, :, 0]
    boxes, scores = boxes[-9000:], scores[-9000:]
    assert_same(kiln.torch.nms(boxes, scores, 0.5), torchvision.ops.nms(boxes, ranks(scores), 0.5))


def by_class(boxes, scores, idxs, threshold):
    """Without torchvision's shift of the coordinates, which rounds them."""
    return torchvision.ops.boxes._batched_nms_vanilla(boxes, ranks(scores), idxs, threshold)


def test_real_objects(device):
    boxes, scores = real("objects/boxes", device)[0], real("objects/scores", device)[0]
    rows, idxs = (scores > 0.05).nonzero().unbind(1)
    arguments = boxes[rows], scores[rows, idxs], idxs, 0.45
    assert_same(kiln.torch.batched_nms(*arguments), by_class(*arguments))


def test_bad_arguments(device):
    boxes, scores = scene(device)
    with pytest.raises(ValueError, match=r"expected \[N, 4\]"):
        kiln.torch.nms(boxes[None], scores[None], 0.5)
    with pytest.raises(kiln.BadArgument, match="iou_threshold"):
        kiln.torch.batched_nms(boxes, scores, scores.long(), -0.5)
    with pytest.raises(ValueError, match="3 classes"):
        kiln.torch.yolo_detections(torch.zeros(1, 6, 10, device=device), 3)
    with pytest.raises(ValueError, match="box_format"):
        kiln.torch.yolo_detections(torch.zeros(1, 6, 10, device=device), 2, box_format="cxcywha")


def assert_detections(head, classes, box_format="cxcywh", class_agnostic=False, max_total=300):
    options = {"box_format": box_format, "class_agnostic": class_agnostic, "max_total": max_total}
    found = kiln.torch.yolo_detections(head, classes, extras=head.shape[1] - 4 - classes, **options)
    for image, detections in zip(head.transpose(1, 2), found, strict=True):
        boxes = torchvision.ops.box_convert(image[:, :4].float(), box_format, "xyxy")
        scores, idxs = image[:, 4 : 4 + classes].float().max(1)
        (kept,) = (scores > 0.25).nonzero().unbind(1)
        kept = kept[by_class(boxes[kept], scores[kept], idxs[kept] * (not class_agnostic), 0.45)][:max_total]
        assert_same(
            tuple(detections), (boxes[kept], scores[kept], idxs[kept], kept, image[kept, 4 + classes :])
        )
    return [len(detections.scores) for detections in found]


@pytest.mark.parametrize("extras", [0, 5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_total": 5000},
        {"box_format": "xywh", "max_total": 7},
        {"class_agnostic": True, "max_total": None},
    ],
    ids=str,
)
def test_random_head(device, extras, options):
    head = torch.rand(3, 4 + 6 + extras, 200).to(device)
    head[1, 4:10] = 0
    counts = assert_detections(head, 6, **options)
    assert counts[0] > 0 == counts[1]
    assert assert_detections(head[:1], 6, **options) == counts[:1]
    assert assert_detections(head[1:2], 6, **options) == [0]
    assert assert_detections(head[:0], 6, **options) == []


def test_real_head_is_read_where_it_lies(device, requests):
    boxes = torchvision.ops.box_convert(real("objects/boxes", device)[:2], "xyxy", "cxcywh")
    columns = boxes.half(), real("objects/scores", device)[:2], torch.randn(2, 8400, 32, device=device).half()
    head = torch.cat(columns, 2).transpose(1, 2).contiguous()
    assert all(assert_detections(head, 80))
    assert [(sent["boxes"].data_ptr(), sent["scores"].data_ptr()) for sent in requests] == [
        (head.data_ptr(), head[:, 4:].data_ptr())
    ]


@pytest.mark.parametrize("max_total", [None, 20, 100])
def test_a_box_in_several_classes(device, max_total):
    head = torch.rand(1, 4 + 6, 50).to(device)
    (found,) = kiln.torch.yolo_detections(head, 6, best_class=False, max_total=max_total)
    boxes, scores = torchvision.ops.box_convert(head[0, :4].T, "cxcywh", "xyxy"), head[0, 4:].T
    rows, idxs = (scores > 0.25).nonzero().unbind(1)
    kept = by_class(boxes[rows], scores[rows, idxs], idxs, 0.45)
    assert len(kept) > 100
    assert_same((found.indices, found.classes), (rows[kept][:max_total], idxs[kept][:max_total]))


def test_corners_come_back_ordered(device):
    head = torch.tensor([[[10.0], [10.0], [2.0], [2.0], [0.9]]], device=device)
    [found] = kiln.torch.yolo_detections(head, 1, box_format="xyxy")
    assert found.boxes.tolist() == [[2, 2, 10, 10]]
