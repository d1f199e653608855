"""Whole runs, as users start them."""

import hashlib
import html.parser
import re
import struct

import pytest
from support import (
    REPOSITORY,
    contents,
    launch,
    output_of,
    read_csv,
    read_epochs,
    read_json,
    run_tiny,
    write_photos,
)
from tensorboardX.proto.event_pb2 import Event

import plantjax
from plantjax.core import console
from plantjax.data import generated


def test_the_demo_learns_and_says_that_its_leaves_are_generated(tmp_path):
    output = output_of(launch(["--config", REPOSITORY / "configs/demo.py"], cwd=tmp_path))
    assert output.splitlines()[0] == (
        "1 x cpu, float32 | 1,600 generated images (1,280 train, 160 val, 160 test) | 4 classes"
    )
    assert "\x1b" not in output
    assert read_json(tmp_path / "runs/demo/result.json")["test"]["accuracy"] >= 0.9
    assert "generated, not photos" in (tmp_path / "runs/demo/report.html").read_text()


def test_the_run_folder_is_complete(leaves, finished):
    manifest, result = (read_json(finished / f"{name}.json") for name in ("config", "result"))
    assert manifest["format_version"] == 2
    assert manifest["classes"] == ["healthy", "leaf_spot", "mildew", "rust"]
    assert manifest["config"]["train"]["batch_size"] == 8
    assert manifest["preprocessing"]["image_size"] == 32
    assert {"plantjax", "jax", "flax"} <= manifest["versions"].keys()
    assert result["images_per_second"] > 0
    parts = [result["seconds"][name] for name in ("prepare", "compile", "train")]
    assert min(parts) > 0
    assert sum(parts) < result["seconds"]["total"]
    assert [epoch["learning_rate"] for epoch in read_epochs(finished)] == [0.005, 0.005, 0.0005]
    rows = read_csv(finished / "split.csv")
    assert len(rows) == 76
    assert rows[0]["sha256"] == hashlib.sha256((leaves / rows[0]["file"]).read_bytes()).hexdigest()
    held_out = {(row["file"], row["split"]) for row in rows if row["split"] != "train"}
    assert {(r["file"], r["split"]) for r in read_csv(finished / "predictions.csv")} == held_out


def test_a_data_set_smaller_than_one_batch_trains_and_is_not_written_to(tmp_path):
    data = tmp_path / "data"
    generated.write("leaves", data, 4)
    before = contents(data)
    run_tiny(
        data,
        tmp_path / "run",
        {
            "train.batch_size": 32,
            "train.devices": 4,
            "train.epochs": 20,
            "optim.learning_rate": 0.05,
            "optim.decay_epochs": 0,
        },
    )
    losses = [epoch["train"]["loss"] for epoch in read_epochs(tmp_path / "run")]
    assert losses[-1] < 0.8 * losses[0]
    assert contents(data) == before


def test_python_trains_a_config_with_no_test_split(leaves, tmp_path):
    config = plantjax.default_config()
    config.data.path, config.data.image_size, config.data.test_fraction = leaves, 16, 0
    config.model.name, config.train.epochs = "small_cnn", 1
    result = plantjax.train(config, tmp_path)
    assert result == read_json(tmp_path / "result.json")
    assert result["test"] == {}


def test_tensorboard_and_deterministic_mode_are_options(leaves, finished, tmp_path):
    run_tiny(leaves, tmp_path, {"train.tensorboard": True, "train.deterministic": True})
    (records,) = contents(tmp_path / "tensorboard").values()
    losses = []
    while records:
        (length,) = struct.unpack_from("<Q", records)
        event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
        losses += [value.simple_value for value in event.summary.value if value.tag == "val/loss"]
    assert losses == pytest.approx([epoch["val"]["loss"] for epoch in read_epochs(finished)])


def test_progress_is_plain_lines_away_from_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(console, "_PLAIN_LINE_SECONDS", 0)
    with console.progress("epoch 1/2", 100) as bar:
        bar.advance(25)
    assert re.fullmatch(r"epoch 1/2: 25%, [\d,.]+ images/s, .* left\n", capsys.readouterr().err)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_names_stay_text(tmp_path):
    classes = ["<script>alert(1)", "=cmd|' x'!A0", "$葉$"]
    data = write_photos(
        tmp_path / "data", [f'{c}/"><i>{i}.jpg' for c in classes for i in range(20)]
    )
    run_tiny(data, tmp_path / "run", {"train.epochs": 1})
    page = Page(tmp_path / "run/report.html")
    assert not page.tags & {"script", "i", "link"}
    for text in (*classes, "Confusion matrix", "precision", "Photos per class and split"):
        assert text in page.text
    assert all(source.startswith("data:image/") for source in page.sources)
    # Four plots, the training samples, and each of nine test photos beside its map.
    assert len(page.sources) == 4 + 24 + 2 * 9
    for name in ("predictions.csv", "split.csv"):
        cells = [cell for row in read_csv(tmp_path / "run" / name) for cell in row.values()]
        assert not any(cell.startswith("=") for cell in cells)
