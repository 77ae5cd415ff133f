"""With kiln.integrations.torchvision, the library's models give the detections that they give without it."""

import pytest
import torch
import torchvision
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator

import kiln
from kiln.integrations import torchvision as integration
from tests.support.detections import assert_same_rows, enabled, rows_of
from tests.support.torchvision_models import MODELS

CLASSES = 5
SIZE = {"min_size": 96, "max_size": 128}


class Backbone(torch.nn.Module):
    out_channels = 32

    def __init__(self):
        super().__init__()
        self.levels = torch.nn.ModuleList(torch.nn.Conv2d(3, 32, stride, stride) for stride in (8, 16))

    def forward(self, images):
        return {str(number): level(images) for number, level in enumerate(self.levels)}


def seeded(kind, device, **settings):
    """A small model whose weights are large enough to spread its scores and boxes."""
    backbone, anchors = Backbone(), AnchorGenerator(((16,), (40,)), ((0.5, 1.0, 2.0),) * 2)
    if kind == "retinanet":
        model = detection.RetinaNet(backbone, CLASSES, anchor_generator=anchors, **SIZE, **settings)
    elif kind == "fcos":
        anchors = AnchorGenerator(((8,), (16,)), ((1.0,),) * 2)
        model = detection.FCOS(backbone, CLASSES, anchor_generator=anchors, **SIZE, **settings)
    elif kind == "ssd":
        backbone.out_channels = [32, 32]
        model = detection.ssd.SSD(backbone, DefaultBoxGenerator([[2], [2]]), (96, 128), CLASSES, **settings)
    else:
        pool = torchvision.ops.MultiScaleRoIAlign(["0", "1"], 2, 2)
        model = detection.FasterRCNN(
            backbone, CLASSES, rpn_anchor_generator=anchors, box_roi_pool=pool, **SIZE, **settings
        )
    for name, values in model.named_parameters():
        if values.dim() > 1:
            torch.nn.init.normal_(values, std=values[0].numel() ** -0.5)
        elif name.endswith("bias"):
            torch.nn.init.zeros_(values)
    return model.to(device).eval()


def pictures(device):
    return [torch.rand(3, 90, 120, device=device), torch.rand(3, 100, 70, device=device)]


def detect(model, images):
    with torch.inference_mode():
        return [rows_of(image) for image in model(images)]


@pytest.mark.parametrize("kind", MODELS)
def test_real_output(device, requests, kind):
    run = MODELS[kind](160, 2, device)
    expected = run()
    with enabled(integration):
        assert_same_rows(run(), expected)
    assert len(requests) == (3 if kind == "faster-rcnn" else 1)
    assert min(map(len, expected)) > 10


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("retinanet", {}),
        ("retinanet", {"topk_candidates": 20, "score_thresh": 0.6, "nms_thresh": 0.2}),
        ("fcos", {}),
        ("fcos", {"topk_candidates": 20, "score_thresh": 0.65}),
        ("ssd", {}),
        ("ssd", {"topk_candidates": 7, "score_thresh": 0.5}),
        ("faster-rcnn", {"rpn_pre_nms_top_n_test": 100}),
        ("faster-rcnn", {"rpn_score_thresh": 0.7, "rpn_post_nms_top_n_test": 90, "box_score_thresh": 0.2}),
    ],
    ids=str,
)
def test_whole_models(device, requests, kind, settings):
    model, images = seeded(kind, device, **settings), pictures(device)
    expected = detect(model, images)
    with enabled(integration):
        assert_same_rows(detect(model, images), expected)
    assert len(requests) == (3 if kind == "faster-rcnn" else 1)
    assert min(map(len, expected)) > 5


def test_pictures_whose_size_changes_between_calls(device):
    model = seeded("faster-rcnn", device, rpn_pre_nms_top_n_test=100)
    for images in ([picture] for picture in [*pictures(device), torch.rand(3, 40, 120, device=device)] * 2):
        expected = detect(model, images)
        with enabled(integration):
            assert_same_rows(detect(model, images), expected)


@pytest.mark.parametrize("kind", MODELS)
def test_no_detections(device, requests, kind):
    model = seeded(kind, device, **{"box_score_thresh" if kind == "faster-rcnn" else "score_thresh": 1.0})
    images = pictures(device)
    with torch.no_grad():
        expected = model(images)
        with enabled(integration):
            torch.testing.assert_close(model(images), expected)
    assert requests


def test_levels_that_are_tensors_of_their_own(device, requests):
    model = seeded("retinanet", device)
    outputs = {
        name: [torch.randn(1, 30, width, device=device) for _ in range(2)]
        for name, width in (("cls_logits", CLASSES), ("bbox_regression", 4))
    }
    anchors = [[(50 * torch.rand(30, 4, device=device)).sort(1).values for _ in range(2)]]
    expected = model.postprocess_detections(outputs, anchors, [(40, 50)])
    with enabled(integration):
        torch.testing.assert_close(model.postprocess_detections(outputs, anchors, [(40, 50)]), expected)
    assert requests


@pytest.mark.parametrize("kind", ["retinanet", "ssd", "faster-rcnn"])
@pytest.mark.parametrize("case", ["float64", "autocast", "another clamp", "no cap"])
def test_what_kiln_would_answer_otherwise_is_left_to_the_library(device, requests, kind, case):
    model, images = seeded(kind, device, rpn_pre_nms_top_n_test=20), pictures(device)[:1]
    for part in model.modules():
        if case == "another clamp" and hasattr(part, "box_coder"):
            part.box_coder.bbox_xform_clip = 0.1
        if case == "no cap":
            part.detections_per_img, part._post_nms_top_n = None, {"testing": None}
    if case == "float64":
        model, images = model.double(), [images[0].double()]
    with torch.autocast(device, enabled=case == "autocast"):
        expected = detect(model, images)
        with enabled(integration):
            torch.testing.assert_close(detect(model, images), expected, rtol=0, atol=0)
    assert not requests


@pytest.mark.parametrize("kind", MODELS)
def test_scores_keep_their_gradient(device, kind):
    with enabled(integration):
        (found,) = seeded(kind, device, rpn_pre_nms_top_n_test=20)(pictures(device)[:1])
    assert found["scores"].requires_grad


def test_training_and_a_filter_of_the_users_own_are_left_alone(device, requests):
    model, images = seeded("faster-rcnn", device, rpn_pre_nms_top_n_train=20), pictures(device)[:1]
    target = {"boxes": torch.tensor([[5.0, 5, 40, 50]]).to(device), "labels": torch.tensor([1]).to(device)}
    with enabled(integration):
        assert "loss_objectness" in model.train()(images, [target])
        model.rpn.filter_proposals = lambda *_: ([target["boxes"]], None)
        assert len(model.eval()(images)[0]["boxes"]) < CLASSES
    assert not requests


def test_it_can_be_undone():
    own = detection.RetinaNet.postprocess_detections
    with enabled(integration):
        integration.enable()
        assert detection.RetinaNet.postprocess_detections is not own
    assert detection.RetinaNet.postprocess_detections is own


@pytest.mark.parametrize("version", ["0.2.9", "0.290.0", "1.0.0+cpu"])
def test_an_unknown_version_is_named(monkeypatch, version):
    own = detection.RetinaNet.postprocess_detections
    monkeypatch.setattr(torchvision, "__version__", version)
    with pytest.raises(kiln.Unsupported, match=r"^found torchvision \S+, expected .*any_version=True"):
        integration.enable()
    assert detection.RetinaNet.postprocess_detections is own
    integration.enable(any_version=True)
    assert detection.RetinaNet.postprocess_detections is not own
    integration.disable()


def test_another_interface_is_refused_whatever_the_version(monkeypatch):
    own = detection.RetinaNet.postprocess_detections
    monkeypatch.setattr(detection.ssd.SSD, "postprocess_detections", lambda self, outputs: None)
    with pytest.raises(kiln.Unsupported, match=r"SSD\.postprocess_detections has other parameters"):
        integration.enable(any_version=True)
    monkeypatch.delattr(detection.ssd.SSD, "postprocess_detections")
    with pytest.raises(kiln.Unsupported, match=r"has no \S+SSD\.postprocess_detections"):
        integration.enable(any_version=True)
    assert detection.RetinaNet.postprocess_detections is own
