import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from support import FORMAT_1, code_in_docs, read_json, refusal, run_cli, run_tiny

import plantjax
from plantjax.augment.preprocessing import Preprocessing
from plantjax.data.images import cache, photos
from plantjax.models.kernels import XLA_KERNELS
from plantjax.runs.export import conversion, quantisation
from plantjax.runs.export.program import Program
from plantjax.runs.folder import RunFolder
from plantjax.runs.restored_model import RestoredModel

# With the training libraries out of reach, as on a greenhouse's computer.
ALONE = "import sys; sys.modules.update(dict.fromkeys(['plantjax', 'jax', 'onnx']))\n"


def answers(path, images):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": np.stack(images)}), strict=True))


def photos_at(rosettes, size):
    paths = sorted(rosettes.glob("A1/*_rgb.png"))[:5]
    return [np.asarray(Image.open(path).convert("RGB").resize((size, size))) for path in paths]


@pytest.fixture(scope="module")
def resnet(leaves, tmp_path_factory):
    """With a padded max-pool, flipped views and a temperature."""
    run = tmp_path_factory.mktemp("resnet") / "run"
    settings = {"model.name": "resnet18", "model.depth": 2, "data.test_views": "flips"}
    result = run_tiny(leaves, run, settings | {"train.epochs": 6})
    (run / "result.json").write_text(json.dumps(result | {"temperature": 1.7}))
    return run


def test_the_docs_ten_lines_answer_as_predict_does(resnet, tmp_path):
    run_cli("export", resnet, "--out", tmp_path / "model.onnx")
    shutil.copy(FORMAT_1 / "photos/rosette.png", tmp_path / "leaf.png")  # It is not square.
    lines = code_in_docs("deployment.md")
    assert len(list(filter(None, lines.splitlines()))) == 10
    label, confidence = subprocess.check_output(
        [sys.executable, "-c", ALONE + lines], cwd=tmp_path, text=True
    ).split()
    (expected,) = plantjax.load(resnet).predict(tmp_path / "leaf.png")
    assert label == expected["label"]
    assert float(confidence) == pytest.approx(expected["confidence"], abs=1e-5)
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""]


def test_a_moments_head_answers_as_predict_does(leaves, rosettes, tmp_path):
    settings = {"model.pooling": "moments", "data.fit": "squash", "data.test_views": "centre"}
    run_tiny(leaves, tmp_path / "run", settings)
    run, images = plantjax.load(tmp_path / "run"), photos_at(rosettes, 32)
    run.export(tmp_path / "m.onnx")
    found = answers(tmp_path / "m.onnx", images)["probabilities"].max(axis=1)
    assert found == pytest.approx([row["confidence"] for row in run.predict(images)], abs=1e-5)


def test_a_segmenter_gives_predicts_masks_in_any_batch(segmenter, rosettes, tmp_path):
    run, images = plantjax.load(segmenter), photos_at(rosettes, 48)
    run.export(tmp_path / "m.onnx")
    expected = np.stack([row["mask"] for row in run.predict(images)])
    assert 0.02 < expected.mean() < 0.5
    for count in (1, 5):
        found = answers(tmp_path / "m.onnx", images[:count])["mask"]
        np.testing.assert_array_equal(found, expected[:count], strict=True)


def test_one_file_goes_from_photo_to_mask_to_count(rosettes, tmp_path):
    run, images = plantjax.load(FORMAT_1 / "count"), photos_at(rosettes, 48)
    run.export(tmp_path / "m.onnx")
    found, expected = answers(tmp_path / "m.onnx", images), run.predict(images)
    # Pillow rounds the segmenter's smaller image to whole values, which moves a few pixels.
    assert np.mean(found["mask"] == [row["mask"] for row in expected]) > 0.995
    assert found["estimate"] == pytest.approx([row["estimate"] for row in expected], abs=0.1)
    assert found["count"].tolist() == found["estimate"].round().tolist()


def test_a_classifier_with_a_segmenter_names_its_own_classes():
    folder = RunFolder(FORMAT_1 / "count")
    models = (
        RestoredModel(f, f.read_manifest(), XLA_KERNELS) for f in (folder, folder.segmenter())
    )
    program = Program(*models, one_view=False)
    assert json.loads(program.metadata()["classes"]) == ["background", "plant"]
    program.model = plantjax.load(FORMAT_1 / "classify")._inference.model
    assert json.loads(program.metadata()["classes"]) == ["healthy", "leaf_spot", "mildew", "rust"]


def test_ten_crops_become_the_centre_view_and_the_metadata_says_so(tmp_path, capsys):
    run_cli("export", FORMAT_1 / "classify", "--out", tmp_path / "m.onnx")
    assert "`predict` averages ten_crop" in capsys.readouterr().out
    about = {entry.key: entry.value for entry in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert json.loads(about["classes"]) == ["healthy", "leaf_spot", "mildew", "rust"]
    assert (about["views"], about["image_size"], about["temperature"]) == ("centre", "48", "1.083")
    assert "square of 0.875 times its short side" in about["resize_rule"]


def test_weights_prepared_for_a_bulk_job_give_the_same_answers(resnet, rosettes, monkeypatch):
    counts, prepared = [], RestoredModel.winograd_filters

    def counting(*arguments, **options):
        counts.append(len(found := prepared(*arguments, **options)))
        return found

    monkeypatch.setattr(RestoredModel, "winograd_filters", counting)
    run, images = plantjax.load(resnet), photos_at(rosettes, 32)
    few, many = ([row["confidence"] for row in run.predict(images * n)] for n in (1, 40))
    assert counts == [4]
    assert many == pytest.approx(few * 40, abs=1e-5)


def test_a_wrong_conversion_writes_nothing(resnet, tmp_path, capsys, monkeypatch):
    pool = conversion._pool
    monkeypatch.setattr(conversion, "_pool", lambda *a: pool(*a[:5], "VALID"))
    assert "differs from JAX's" in refusal(capsys, ["export", resnet, "--out", tmp_path / "m"])
    assert not list(tmp_path.iterdir())


def test_int8_is_small_and_close_and_calibrated_on_training_photos(
    resnet, leaves, tmp_path, capsys, monkeypatch
):
    run, calibration, quantised = plantjax.load(resnet), [], quantisation.quantise
    monkeypatch.setattr(
        quantisation,
        "quantise",
        lambda m, images: calibration.extend(images) or quantised(m, images),
    )
    figures = run.export(tmp_path / "m.onnx", int8=True, one_view=True)
    before, after = figures["float32"], figures["int8"]
    assert before.val == pytest.approx(read_json(resnet / "result.json")["val"], abs=1e-4)
    assert after.val["loss"] == pytest.approx(before.val["loss"], abs=0.02)
    assert 3 * after.size_bytes < before.size_bytes
    assert after.size_bytes == (tmp_path / "m.onnx").stat().st_size
    assert "ms for one image, val accuracy" in capsys.readouterr().out
    stored = cache.centre_views(
        photos.scan_photos(run.split("train").sources), Preprocessing(32, 0.875)
    )
    training = {image.tobytes() for image in stored["images"]}
    assert {images.tobytes() for images in calibration} == training


def test_a_much_worse_int8_model_is_an_error(segmenter, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(quantisation, "rounded", np.negative)
    message = refusal(capsys, ["export", segmenter, "--int8", "--out", tmp_path / "m.onnx"])
    assert "the validation iou goes from" in message
    assert not list(tmp_path.iterdir())


def test_rounding_errors_do_not_add_up():
    kernel = np.random.default_rng(0).normal(size=(8, 64, 3, 3)).astype(np.float32)
    step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True) / 64
    levels = quantisation.rounded(kernel) / step
    np.testing.assert_allclose(levels, levels.round(), atol=1e-4)
    np.testing.assert_allclose(np.abs(levels).max(axis=(1, 2, 3)), 64, atol=1e-4)
    assert np.abs((levels - kernel / step).sum(axis=(1, 2, 3))).max() <= 0.501


def test_mistakes_come_before_any_work(finished, tmp_path, capsys):
    theirs = tmp_path / "theirs.onnx"
    for content in (b"notes", onnx.ModelProto(producer_name="torch").SerializeToString()):
        theirs.write_bytes(content)
        assert "did not write this" in refusal(capsys, ["export", finished, "--out", theirs])
        assert theirs.read_bytes() == content
    moved = ["export", finished, "--int8", "--data", FORMAT_1, "--out", tmp_path / "m.onnx"]
    assert "with --data DIR" in refusal(capsys, moved)


@pytest.mark.parametrize(
    ("extra", "module", "options"),
    [("export", "jax2onnx", ["--out", "m.onnx"]), ("app", "streamlit", [])],
)
def test_a_missing_extra_is_named(finished, capsys, monkeypatch, extra, module, options):
    for name in [n for n in sys.modules if re.match(rf"plantjax(\.\w+)?\.{extra}\b", n)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in refusal(capsys, [extra, finished, *options])
