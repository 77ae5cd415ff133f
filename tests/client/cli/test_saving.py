"""--save keeps each method's files, and harms no other. Results are named as people name their inputs."""

import json
import os
import subprocess

import numpy as np
import pytest

from tests.support.settings import BUILD, PATIENCE_S

BOXES = np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [30, 30, 40, 40]])
SCORES = np.float32([0.9, 0.8, 0.7])
PLAIN = {"counts", "indices", "classes", "scores"}
COMMANDS = {
    "nms": ["nms", "b.npy", "s.npy", "--iou=0.5"],
    "call": ["call", "nms", "boxes=b.npy", "scores=s.npy", "iou_threshold=0.5"],
    "bench": ["bench", "b.npy", "s.npy", "--count=1", "--warm-up=0"],
}


@pytest.fixture
def out(kiln):
    """Holds an earlier run with more results."""
    np.save(kiln.folder / "b.npy", BOXES)
    np.save(kiln.folder / "s.npy", SCORES)
    kiln.run("nms", "b.npy", "s.npy", "--iou=1", "--return-boxes", "--return-parents", "--save=out")
    return kiln.folder / "out"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_saving_beside_the_inputs_changes_nothing(cpu_daemon, tmp_path):
    np.save(tmp_path / "boxes.npy", np.tile(np.float32([0, 0, 1, 1]), (3, 1)))
    np.save(tmp_path / "scores.npy", np.float32([0.3, 0.2, 0.1]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    options = ["--iou", "0.5", "--save", ".", "--socket", cpu_daemon.path]
    done = subprocess.run(
        [BUILD / "bin" / "kiln", "nms", "boxes.npy", "scores.npy", *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    assert done.returncode == 1
    assert "scores.npy is one of the inputs" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("command", COMMANDS)
def test_an_earlier_runs_files_go(kiln, out, command):
    np.save(out / "mine.npy", SCORES)
    (out / "copy.npy").write_bytes((out / "boxes.npy").read_bytes())
    kiln.run(*COMMANDS[command], "--save=out")
    assert kiln.saved("out").keys() == PLAIN | {"mine", "copy"}
    assert kiln.saved("out")["indices"].tolist() == [0, 2]


LOSS = ["labels=[[1]]", "--save=out"]
CTC = ["call", "ctc_loss", "logits=[[[0, 1], [2, 0]]]", *LOSS]
RNNT = ["call", "rnnt_loss", "logits=[[[[0, 1], [3, 0]]]]", *LOSS]


def test_another_methods_files_stay_and_stay_recorded(kiln, out):
    kiln.run(*CTC)
    kiln.run("call", "conv2d", "x=[[[[2]]]]", "w=[[[[3]]]]", "--save=out")
    assert kiln.saved("out").keys() == PLAIN | {"boxes", "parents", "loss", "grad", "y"}
    kiln.run(*CTC, "grad=false")
    kiln.run(*COMMANDS["bench"], "--save=out")
    assert kiln.saved("out").keys() == PLAIN | {"loss", "y"}
    assert kiln.saved("out")["y"].item() == 6


def test_two_methods_whose_results_share_names(kiln, out):
    kiln.run(*CTC)
    before = contents(out)
    assert "out/grad.npy would pass for a result" in kiln.refusal(*RNNT, "grad=false")
    assert contents(out) == before
    kiln.run(*RNNT)
    assert kiln.saved("out")["grad"].shape == (1, 1, 2, 2)
    kiln.run(*RNNT, "grad=false")
    assert "grad" not in kiln.saved("out")


def test_a_list_of_whole_log_probabilities_is_read_as_floats(kiln):
    kiln.run("call", "ctc_loss", "logits=[[[0, -1]]]", "normalized=true", *LOSS)
    assert kiln.saved("out")["loss"].tolist() == pytest.approx([1])


def test_an_input_in_the_folder_stays(kiln, out):
    np.save(out / "boxes.npy", 2 * BOXES)
    for _ in range(2):
        kiln.run("nms", "out/boxes.npy", "s.npy", "--iou=0.5", "--save=out")
        assert kiln.saved("out").keys() == PLAIN | {"boxes"}
        assert np.array_equal(kiln.saved("out")["boxes"], 2 * BOXES)


def link_to_another_file(out):
    (out / "scores.npy").unlink()
    (out / "scores.npy").symlink_to(out / "parents.npy")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda out: np.save(out / "scores.npy", SCORES / 2), "out/scores.npy would be overwritten"),
        (lambda out: np.save(out / "boxes.npy", BOXES + 1), "out/boxes.npy would pass for a result"),
        (lambda out: (out / ".kiln-results").unlink(), "out/counts.npy would be overwritten"),
        (link_to_another_file, "out/scores.npy would be overwritten"),
    ],
    ids=["a result's name", "an optional result's name", "no record", "a link"],
)
def test_a_file_of_unknown_origin_stops_all_writing(kiln, out, command, change, words):
    change(out)
    before = contents(kiln.folder)
    assert words in kiln.refusal(*COMMANDS[command], "--save=out", *["--svg=kept.svg"] * (command == "nms"))
    assert contents(kiln.folder) == before


def test_an_earlier_result_that_is_read_and_would_look_new(kiln, out):
    before = contents(out)
    assert "out/boxes.npy is both" in kiln.refusal("nms", "out/boxes.npy", "s.npy", "--iou=0.5", "--save=out")
    assert contents(out) == before


def test_a_record_reaches_no_file_outside_its_folder(kiln, out):
    record = out / ".kiln-results"
    (out / "boxes.npy").rename(kiln.folder / "boxes.npy")
    record.write_text(record.read_text().replace(" boxes.npy", " ../boxes.npy"))
    kiln.run(*COMMANDS["nms"], "--save=out")
    assert (kiln.folder / "boxes.npy").exists()


@pytest.mark.parametrize(
    "name", [b"caf\xe9", "café 高 😀".encode(), b"\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82", b'"\\\n']
)
def test_any_path_gives_valid_json(kiln, name):
    output, _ = kiln.run("nms", BOXES, SCORES, "--iou=0.5", "--json", "--save", os.fsdecode(name))
    assert json.loads(output)["indices"].encode(errors="surrogateescape") == name + b"/indices.npy"
