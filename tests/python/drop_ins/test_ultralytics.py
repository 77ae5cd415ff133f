"""With kiln.integrations.ultralytics, the library gives the detections and masks that it gives without it."""

import functools
import importlib.util
import os
from unittest import mock

import numpy as np
import pytest
import torch

import kiln
from kiln.integrations import ultralytics as integration
from tests.support import ultralytics_peer as peer
from tests.support.detections import assert_same_masks, enabled

# Each kind of head's extras, and whether it is oriented.
KINDS = {"detect": (0, False), "segment": (32, False), "pose": (51, False), "obb": (0, True)}
SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}
LIKELY_CLASSES = 3
PICTURES = np.random.default_rng(0).integers(0, 256, (2, 96, 128, 3), np.uint8)
BATCH = torch.from_numpy(PICTURES).flip(3).permute(0, 3, 1, 2).contiguous() / 255


@pytest.fixture(autouse=True)
def library():
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("could not import 'ultralytics'; ./run test --full installs it")
    threads = torch.get_num_threads()
    with mock.patch.dict(os.environ):  # a predictor changes both
        yield peer.library()
    torch.set_num_threads(threads)


def both(run):
    expected = run()
    with enabled(integration):
        return run(), expected


def assert_same_nms(head, **options):
    found, expected = both(
        lambda: peer.library().utils.nms.non_max_suppression(head, return_idxs=True, **options)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    return [len(image) for image in expected[0]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [{}, {"conf_thres": 0.001, "iou_thres": 0.7, "multi_label": True, "max_nms": 1000}],
    ids=["predict", "validate"],
)
def test_real_output(device, requests, kind, options):
    head = peer.real_head(2, *KINDS[kind]).to(device)
    assert min(assert_same_nms(head, nc=80, rotated=kind == "obb", **options)) > 0
    assert len(requests) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_seeded_heads(device, requests, kind):
    cases = [
        {},
        {"agnostic": True, "iou_thres": 0.2},
        {"multi_label": True, "agnostic": True},
        {"classes": [0, 2, 99]},
        {"classes": 1, "multi_label": True, "max_nms": 15},
        {"max_det": 3},
        {"max_nms": 10},
    ]
    for seed, options in enumerate(cases):
        head = peer.seeded_head(seed, 4, *KINDS[kind]).to(device)
        head[1, 4:8] = 0
        counts = assert_same_nms([head, None], conf_thres=0.02, nc=4, rotated=kind == "obb", **options)
        assert counts[0] > counts[1] == 0
    assert len(requests) == len(cases)


@pytest.mark.parametrize("kind", KINDS)
def test_a_half_head_is_rounded_as_the_library_rounds_it(device, requests, kind):
    head = peer.seeded_head(0, 1, *KINDS[kind]).to(device).half()
    head[:, 4] = 0.3 + (torch.randperm(400) - 100) / 2048  # one is the threshold, which rounds upwards
    assert_same_nms(head, conf_thres=0.3, iou_thres=0.9, nc=1, rotated=kind == "obb")
    assert len(requests) == 1


def test_what_kiln_would_answer_otherwise_is_left_to_the_library(device, requests):
    head = peer.seeded_head(0, 4).to(device)
    inverted, undefined = head.clone(), head.clone()
    inverted[:, 2, ::2] *= -1
    undefined[:, 1, ::2] = torch.nan
    for own, options in [
        (head.mT, {"end2end": True}),
        (head[:, :6].mT, {}),
        (head.double(), {}),
        (head.clone().requires_grad_(), {}),
        (head, {"max_wh": 0}),
        (head, {"max_det": -1}),
        (head, {"rotated": True}),
        (inverted, {}),
        (undefined, {}),
    ]:
        assert max(assert_same_nms(own, conf_thres=0.02, **options)) > 0
    assert len(requests) == (3 if device == "cuda" else 0)  # a GPU's boxes are judged after their NMS


@pytest.mark.parametrize("upsample", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_masks_of_real_boxes(device, requests, library, upsample, dtype):
    (rows,) = library.utils.nms.non_max_suppression(peer.real_head(2, 32, False)[:1].to(device), nc=80)
    protos = peer.prototypes(1, 32, 120, 160)[0].to(device, dtype)
    for own in (rows[:0], rows[:8]):
        arguments = protos, own[:, 6:], own[:, :4], (480, 640), upsample
        found, expected = both(lambda: library.utils.ops.process_mask(*arguments))  # noqa: B023
        assert_same_masks(found, expected)
    assert expected.any()
    assert len(requests) == 1


@functools.cache
def seeded_model(kind):
    """Its batch norms are set from the pictures, or every cell would give the same scores."""
    torch.manual_seed(0)
    model = peer.library().YOLO(f"yolov8n{SUFFIXES[kind]}.yaml")
    for part in model.model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    head = model.model.model[-1]
    for scores in head.cv3:
        torch.nn.init.constant_(scores[-1].bias[:LIKELY_CLASSES], -1)
    with torch.no_grad():
        model.model.train()(BATCH)
    model.model.eval()
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_predictors(device, requests, tmp_path, kind):
    settings = {"imgsz": 128, "device": device, "iou": 0.5, "project": str(tmp_path)}
    found, expected = both(lambda: seeded_model(kind).predict(list(PICTURES), **settings))
    for ours, theirs in zip(found, expected, strict=True):
        assert len(theirs) > 1
        for name in ("boxes", "obb", "keypoints"):
            if getattr(theirs, name) is not None:
                assert torch.equal(getattr(ours, name).data, getattr(theirs, name).data)
        if kind == "segment":
            assert_same_masks(ours.masks.data, theirs.masks.data)
    assert sum("scores" in sent for sent in requests) > 0
    assert sum("prototypes" in sent for sent in requests) == 2 * (kind == "segment")


@pytest.mark.parametrize("kind", KINDS)
def test_validators(device, requests, tmp_path, kind):
    model = seeded_model(kind)
    with torch.no_grad():
        outputs = model.model.to(device)(BATCH.to(device))

    def validate():
        validator = model.task_map[kind]["validator"](save_dir=tmp_path, args={"conf": 0.1, "plots": False})
        validator.data = {"kpt_shape": [17, 3]}
        validator.init_metrics(model.model)
        return validator.postprocess(outputs)

    for ours, theirs in zip(*both(validate), strict=True):
        assert len(theirs["conf"]) > 1
        if kind == "segment":
            assert_same_masks(ours.pop("masks"), theirs.pop("masks"))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert len(requests) == 1 + 2 * (kind == "segment")


def test_it_can_be_undone_and_names_an_unknown_version(library, monkeypatch):
    def functions():
        return {library.utils.nms.non_max_suppression, library.utils.ops.process_mask}

    own = functions()
    with enabled(integration):
        assert not own & functions()
    monkeypatch.setattr(library, "__version__", "8.4.19")
    with pytest.raises(kiln.Unsupported, match=r"^found ultralytics 8\.4\.19, expected ultralytics 8\."):
        integration.enable()
    assert functions() == own


@pytest.mark.parametrize("picture", [(640, 640, 3), (720, 1280, 3), (1081, 333, 3), (1, 4000, 3), (375, 500)])
def test_boxes_leave_a_letterbox_as_in_the_library(device, picture):
    rows = torch.from_numpy(np.random.default_rng(0).uniform(-50, 700, (50, 6))).float().to(device)

    def run():
        moved = rows.clone()
        return moved, peer.library().utils.ops.scale_boxes(torch.Size((384, 640)), moved[:, :4], picture)

    torch.testing.assert_close(*both(run), rtol=0, atol=0)
