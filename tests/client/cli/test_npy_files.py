"""Files as NumPy saves them, and files that are something else."""

import gzip
import io
import pickle
import struct

import numpy as np
import pytest

from tests.client.cli.command import nms_words, result_of
from tests.support import reference
from tests.support.compare import assert_same

RANDOM = np.random.default_rng(0)
REQUEST = {
    "boxes": RANDOM.integers(100, size=(2, 30, 4)).astype(np.float32),
    "scores": RANDOM.random((2, 30), np.float32),
    "classes": RANDOM.integers(2, size=(2, 30)),
    "iou_threshold": 0.2,
    "return_boxes": True,
}
TYPES = ["|b1", "|i1", "|u1"] + [order + kind + size for order in "<>" for kind in "fiu" for size in "248"]


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def npz():
    stream = io.BytesIO()
    np.savez(stream, boxes=REQUEST["boxes"])
    return stream.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode() + data


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_serves_as_boxes_and_as_classes(kiln, dtype, order):
    boxes = REQUEST["boxes"] - (50 if dtype[1] in "if" else 0)
    stored = {"boxes": boxes.astype(dtype, order), "classes": REQUEST["classes"].astype(dtype, order)}
    expected = reference.nms(REQUEST | {"boxes": stored["boxes"].astype(np.float32)})
    assert_same(result_of(kiln.json("nms", *nms_words(REQUEST | stored))), expected)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_an_unsigned_types_top_bit_is_no_sign(kiln, dtype):
    top = 1 << (8 * np.dtype(dtype).itemsize - 1)
    printed = kiln.json("nms", np.array([[0, 0, top, top]], dtype), "[1]", "--iou=0.5", "--return-boxes")
    assert result_of(printed)["boxes"].tolist() == [[0, 0, top, top]]


BOXES = REQUEST["boxes"]
HEADERS = {
    "version 2": npy(BOXES, (2, 0)),
    "version 3": npy(BOXES, (3, 0)),
    "Python 2": with_header(
        "{'descr': u'<f4', 'fortran_order': False, 'shape': (2L, 30L, 4L), }\n", BOXES.tobytes()
    ),
    "another writer": with_header('{"shape":(2,30,4,),"fortran_order":False,"descr":"=f4"}', BOXES.tobytes()),
}


@pytest.mark.parametrize("contents", HEADERS.values(), ids=HEADERS)
def test_every_header(kiln, contents):
    printed = kiln.json("nms", *nms_words(REQUEST | {"boxes": contents}))
    assert_same(result_of(printed), reference.nms(REQUEST))


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_a_pipe_of_many_buffers(kiln, path):
    scores = np.zeros((30, 3000), np.float32)
    scores[29, 2999] = 1
    printed = kiln.json("nms", BOXES[0], path, "--iou=0.5", "--score=0", feed=npy(scores))
    assert (printed["indices"], printed["classes"]) == ([29], [2999])


@pytest.mark.parametrize(("shape", "counts"), [((0,), [0]), ((2, 0), [0, 0]), ((0, 5), [])])
@pytest.mark.parametrize("transport", ["inline", "region"])
def test_empty_arrays(kiln, shape, counts, transport):
    words = [np.zeros((*shape, 4), ">i2"), np.zeros(shape), "--iou=0.5", "--transport", transport]
    assert kiln.json("nms", *words) == {"counts": counts, "indices": [], "classes": [], "scores": []}


REFUSED = {
    ".npz": npz(),
    "pickle": pickle.dumps(BOXES),
    "gzip": gzip.compress(npy(BOXES)),
    "text": b"0,0,10,10\r\n",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "tofile": BOXES.tobytes(),
    "empty": b"",
    "Python objects": npy(np.array([[1], [1, 2]], object)),
    "structured": npy(np.zeros(3, [("x", "f4"), ("高", "f4")]), (3, 0)),
    'strings ("<U1")': npy(np.array(["1"])),
    'strings ("|S1")': npy(np.array([b"1"])),
    "complex": npy(BOXES.astype(np.complex64)),
    "dates": npy(np.zeros(3, "M8[s]")),
    "bfloat16": npy(np.zeros(3, "V2")),
    "and its header needs 128": npy(BOXES)[:40],
    "truncated: it has 1087 bytes and its shape needs 1088": npy(BOXES)[:-1],
    "its shape needs 16000000000": with_shape((10**12, 4)),
    "more than one array": npy(BOXES) * 2,
    "text mode": npy(BOXES).replace(b"\n", b"\r\n"),
    "version 4.0": npy(BOXES).replace(b"NUMPY\1", b"NUMPY\4"),
    "the shape overflows": with_shape((1 << 64, 4)),
    "4294967296, 0] overflows": with_shape((1 << 32, 1 << 32, 0)),
    "a length of 0 or more": with_shape((-1, 4)),
    "more than 6 dimensions": npy(np.zeros((1,) * 7)),
    "once each": with_header("{'descr': '<f4', 'descr': '<f4', 'shape': ()}"),
    "element [0, 2] is 9007199254740993, which float64 would round": npy(np.array([[0, 0, 2**53 + 1, 1]])),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(kiln, cause):
    complaint = kiln.refusal("nms", REFUSED[cause], "[1]", "--iou=0.5")
    assert complaint.startswith("kiln: boxes: input0.npy: ")
    assert cause in complaint


@pytest.mark.parametrize("label", [np.float16(1.5), np.float32("nan"), np.float64(2**63), np.uint64(2**63)])
def test_a_label_that_is_no_int64_is_refused(kiln, label):
    classes = np.array([0, label], label.dtype)
    complaint = kiln.refusal("nms", BOXES[0, :2], "[1, 1]", "--iou=0.5", "--classes", classes)
    assert "element [1] is " in complaint
    assert "expected a whole number" in complaint


@pytest.mark.parametrize(
    ("path", "cause"), [("absent.npy", "No such file"), (".", "Is a directory"), ("/dev/zero", "not a .npy")]
)
def test_a_path_that_is_no_such_file(kiln, path, cause):
    assert cause in kiln.refusal("nms", path, "[1]", "--iou=0.5")
