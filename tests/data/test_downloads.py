"""Downloads, from archives made here. No test touches the real hosts."""

import functools
import hashlib
import http.server
import json
import os
import sys
import threading
import zipfile

import pytest
import safetensors.numpy
import timm_reference
from support import (
    launch,
    output_of,
    read_csv,
    read_data,
    read_json,
    targets_by_split,
    write_photos,
)

from plantjax import UserError
from plantjax.core import csv_files

QUICK = ["--config.model.name=small_cnn", "--config.data.image_size=16", "--config.train.epochs=1"]


def zipped(folder, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for file in folder.rglob("*.*"):
            archive.write(file, file.relative_to(folder))
    return path


class Hub(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, empty_cache):
    """The release's folder on a loopback server, and a function that trains from there."""
    handler = functools.partial(Hub, directory=tmp_path / "hub")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        yield (
            tmp_path / "hub/datasets/mohanty/PlantVillage/resolve/main",
            lambda run, *more: launch(
                ["--config=plantvillage_alexnet", *QUICK, "--workdir", run, *more], env=env
            ),
        )
        server.shutdown()


def test_plantvillage_uses_the_authors_test_list_and_leaves(tmp_path, hub):
    release, train = hub
    classes = ("Apple___healthy", "Pepper,_bell___healthy")
    files = {f"raw/color/{c}/u{i}___HL {i}.JPG": i for c in classes for i in range(24)}
    zipped(write_photos(tmp_path / "all", [*files, "raw/grayscale/a/b.JPG"]), release / "data.zip")
    lists = {
        "train": [f for f in files if files[f] < 20],
        "test": [f for f in files if files[f] >= 20],
    }
    leaves = {f"hl {i}": [f"{c}:::{i // 2}.0" for c in classes] for i in range(24)}
    texts = {f"splits/color_{name}.txt": "\n".join(part) + "\n" for name, part in lists.items()}
    for name, text in (texts | {"leaf_grouping/leaf-map.json": json.dumps(leaves)}).items():
        (release / name).parent.mkdir(exist_ok=True)
        (release / name).write_text(text)

    assert "Groups matched 48 of 48 photos, in 24 groups" in output_of(train(tmp_path / "run"))
    rows = read_csv(tmp_path / "run/split.csv")
    assert [row["file"] for row in rows if row["split"] == "test"] == lists["test"]
    assert {row["split"] for row in rows} == {"train", "val", "test"}
    assert len({(row["group"], row["split"]) for row in rows}) == 24

    (release / "data.zip").unlink()  # From here on it comes from the cache.
    assert len(read_data("release:plantvillage").samples) == 48


def test_weights_come_by_name_from_the_hub_or_not_at_all(leaves, tmp_path, hub):
    arguments = ["--config=eden_xception", f"--config.data.path={leaves}"]
    arguments += ["--config.model.name=resnet18", "--config.data.image_size=32"]
    arguments += ["--config.model.depth=2", "--config.train.epochs=1"]
    output = output_of(hub[1](tmp_path / "run", *arguments), status=2)
    assert "timm/resnet18.a1_in1k is not on this machine, and could not be downloaded" in output

    folder = tmp_path / "hub/timm/resnet18.a1_in1k/resolve/main"
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(timm_reference.read("resnet18")[0], folder / "model.safetensors")
    inputs = {"mean": [0.25] * 3, "std": [2] * 3}
    settings = {"architecture": "resnet18", "pretrained_cfg": inputs}
    (folder / "config.json").write_text(json.dumps(settings))
    output = output_of(hub[1](tmp_path / "run", *arguments))
    assert "Starting from timm/resnet18.a1_in1k, with a new head." in output
    assert "features are computed once" in output
    assert read_json(tmp_path / "run/config.json")["preprocessing"].items() >= inputs.items()


def test_a_failed_download_says_how_to_point_at_a_folder(tmp_path, hub):
    output = output_of(hub[1](tmp_path / "run"), status=2)
    assert "--config.data.path=DIR" in output
    assert "Traceback" not in output
    assert not (tmp_path / "run").exists()


@pytest.fixture
def offer(empty_cache, monkeypatch):
    """Gives a TFDS builder local archives, in the order of its URLs, in place of downloads."""
    import tensorflow_datasets as tfds

    def offer(name, folders):
        builder = tfds.builder_cls(name)
        infos = {}
        for (url, info), folder in zip(sorted(builder.url_infos.items()), folders, strict=True):
            manual = empty_cache / "downloads/tfds/downloads/manual" / info.filename
            content = (zipped(folder, manual) if folder.is_dir() else folder).read_bytes()
            manual.write_bytes(content)
            digest = hashlib.sha256(content).hexdigest()
            infos[url] = type(info)(tfds.core.utils.Size(len(content)), digest, info.filename)
        monkeypatch.setattr(builder, "url_infos", infos)

    return offer


def test_tfds_beans_keeps_its_splits_and_bytes_without_tensorflow(tmp_path, offer):
    splits, classes = ("test", "train", "validation"), ("angular_leaf_spot", "bean_rust", "healthy")
    folders = [
        write_photos(
            tmp_path / s, [f"{s}/{c}/{i}.jpg" for c in classes for i in range(2)], (500, 500)
        )
        for s in splits
    ]
    offer("beans", folders)
    expected = {
        (hashlib.sha256(path.read_bytes()).hexdigest(), path.parent.name, name)
        for folder, name in zip(folders, ("test", "train", "val"), strict=True)
        for path in folder.rglob("*.jpg")
    }
    assert {(s.sha256, s.target, s.split) for s in read_data("tfds:beans").samples} == expected
    assert "tensorflow" not in sys.modules


def test_the_beans_recipe_downloads_from_the_hub_at_the_pinned_revision(tmp_path, hub):
    failure = output_of(hub[1](tmp_path / "run", "--config=beans_cnn"), status=2)
    assert "--config.data.path=DIR" in failure

    revision = "27aa014ce09b193e1a6f58112d4a66e0eddb69c5"
    remote = tmp_path / f"hub/datasets/AI-Lab-Makerere/beans/resolve/{revision}/data"
    expected = set()
    for split, ours in {"train": "train", "validation": "val", "test": "test"}.items():
        names = [f"{split}/{c}/{i}.jpg" for c in ("bean_rust", "healthy") for i in range(2)]
        folder = write_photos(tmp_path / split, names, (500, 500))
        zipped(folder, remote / f"{split}.zip")
        expected |= {
            (hashlib.sha256(path.read_bytes()).hexdigest(), path.parent.name, ours)
            for path in folder.rglob("*.jpg")
        }
    # It stops for its settings once it has the photos, which saves compiling.
    stop = ["--config=beans_cnn", "--config.train.devices=99"]
    assert "train.devices=99" in output_of(hub[1](tmp_path / "run", *stop), status=2)
    assert {(s.sha256, s.target, s.split) for s in read_data("tfds:beans").samples} == expected


def test_tfds_deep_weeds_passes_google_drives_question_and_is_labelled(tmp_path, offer):
    from tensorflow_datasets.core.download import downloader

    page = '<form action="/download"><input name="confirm" value="t"></form>'
    link = downloader._process_gdrive_confirmation("http://127.0.0.1/uc", page)
    assert link == "http://127.0.0.1/download?confirm=t"

    rows = [(f"{i}.jpg", i % 9, f"weed {i % 9}") for i in range(27)]
    photos = write_photos(tmp_path / "all", [row[0] for row in rows], (256, 256))
    csv_files.write(tmp_path / "labels.csv", ("Filename", "Label", "Species"), rows)
    offer("deep_weeds", [photos, tmp_path / "labels.csv"])
    assert {(s.sha256, s.target) for s in read_data("tfds:deep_weeds").samples} == {
        (hashlib.sha256((photos / name).read_bytes()).hexdigest(), weed) for name, _, weed in rows
    }


def test_tfds_plant_village_is_extracted_and_split(tmp_path, offer):
    top = "Plant_leave_diseases_dataset_without_augmentation"
    classes = ("Apple___healthy", "Pepper,_bell___healthy")
    names = [f"{top}/{c}/image ({i}).JPG" for c in classes for i in range(10)]
    offer("plant_village", [write_photos(tmp_path / "all", names)])
    data = read_data("tfds:plant_village")
    assert data.counts() == {"train": 16, "val": 2, "test": 2}
    assert sorted(targets_by_split(data)["test"]) == list(classes)


def test_an_unknown_tfds_name_is_a_clear_error(empty_cache):
    with pytest.raises(UserError, match=r"(?s)Could not prepare tfds:baens.*data\.path=DIR"):
        read_data("tfds:baens")
