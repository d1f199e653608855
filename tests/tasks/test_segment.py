"""The segment task, from its loss to the masks that it writes."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import timm_reference
from PIL import Image
from sklearn import metrics
from support import (
    FORMAT_1,
    SEGMENTER,
    augmented_masks,
    batch_metrics,
    contents,
    make_trainer,
    read_csv,
    read_json,
    refusal,
    run_cli,
    run_tiny,
    tiny_arguments,
    write_photos,
)

import plantjax
from plantjax.augment import Augmenter
from plantjax.augment.preprocessing import IGNORED, Preprocessing
from plantjax.core import hardware, intervals
from plantjax.data.index import Sample
from plantjax.models.kernels import unpooling
from plantjax.runs import migrations, scoring, tiles
from plantjax.tasks import segment
from plantjax.tasks.losses import LossOptions
from plantjax.tasks.segment import Segment

TASK = Segment(["soil", "crop", "weed"], loss="both")


@pytest.fixture
def scored():
    """Image 1 has no weed and is called none, 2 is empty and called empty, 3 is all ignored."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, (4, 6, 6)).astype(np.uint8)
    truth[1][truth[1] == 2], truth[2] = 0, 0
    logits = np.float32(rng.normal(size=(4, 6, 6, 3)) + 1.5 * np.eye(3)[truth])
    logits[1, ..., 2], logits[2, ..., 1:] = -30, -30
    truth[0, 0], truth[3] = IGNORED, IGNORED
    return logits, truth


def final_score(task, logits, truth):
    images = [task.score(x, t, t.shape) for x, t in zip(logits, truth, strict=True)]
    return scoring.SplitScore(task, [Sample(str(i), "") for i in range(len(images))], images)


def test_scores_equal_scikit_learns_in_the_step_and_at_the_end(scored):
    logits, truth = scored
    expected = {}
    for name, score in (("iou", metrics.jaccard_score), ("dice", metrics.f1_score)):
        pairs = [
            (t[t != IGNORED], x.argmax(2)[t != IGNORED]) for x, t in zip(logits, truth, strict=True)
        ]
        first = score(*pairs[0], labels=[1, 2], average="macro")
        expected[name] = (first + score(*pairs[1], labels=[1], average="macro")) / 2
    in_step = batch_metrics(TASK, logits, truth)
    assert final_score(TASK, logits, truth).metrics == pytest.approx(expected)
    assert {name: in_step[name] for name in expected} == pytest.approx(expected)


def strips(*widths):
    """Masks [N, 2, 4] whose first columns are plant."""
    return np.uint8([np.tile(np.arange(4) < width, (2, 1)) for width in widths])


@pytest.mark.parametrize(
    ("true", "predicted", "cells", "iou", "dice", "nothing", "false"),
    [
        ([2] * 3 + [0] * 7, [0] * 10, [0] * 3 + [""] * 7, 0, 0, 7, 0),
        ([2, 2, 0, 0], [2, 1, 0, 1], [1, 0.5, "", 0], 1.5 / 3, (1 + 2 / 3) / 3, 1, 1),
        ([0, 0], [0, 0], ["", ""], 0, 0, 2, 0),
    ],
)
def test_an_empty_mask_counts_only_if_something_is_found_in_it(
    true, predicted, cells, iou, dice, nothing, false
):
    task, truth, masks = Segment("ab", loss="both"), strips(*true), strips(*predicted)
    logits, expected = np.float32(np.eye(2)[masks]), {"iou": iou, "dice": dice}
    assert final_score(task, logits, truth).metrics == pytest.approx(expected)
    in_step = batch_metrics(task, logits, truth)
    assert {name: in_step[name] for name in expected} == pytest.approx(expected)
    unlabelled = np.full_like(truth[0], IGNORED)
    assert final_score(task, [*logits, logits[0]], [*truth, unlabelled]).remarks() == {
        "empty_and_nothing_found": nothing,
        "empty_with_false_find": false,
    }

    rows = list(final_score(task, logits, truth).rows())
    assert [row["iou"] for row in rows] == cells
    older = [{key: "1.0" if v == "" else str(v) for key, v in row.items()} for row in rows]
    for own in (rows, older):
        scores = scoring.jackknife(task, own, np.arange(len(own)))
        assert {name: s.value for name, s in scores.items()} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("scores", [[], [1.0], [1.0, 1.0], [0.9, 0.5, 0.7]])
def test_images_without_a_score_do_not_change_an_interval(scores):
    def estimates(cells):
        rows = [{"area_pixels": int(cell != ""), "iou": cell, "dice": cell} for cell in cells]
        score = scoring.jackknife(TASK, rows, np.arange(len(rows)))["iou"]
        worse = dataclasses.replace(score, value=0, left_out=0 * score.left_out)
        limits = TASK.metrics["iou"].range
        return intervals.mean([score], limits), intervals.difference([score], [worse], limits)

    assert estimates([*scores, *[""] * 20]) == estimates(scores or [""])


def test_losses_by_hand_and_for_empty_masks(scored, monkeypatch):
    logits = np.log(np.float32([[[[0.8, 0.2], [0.4, 0.6], [0.5, 0.5]]]]))
    truth = np.uint8([[[0, 1, IGNORED]]])
    dice, entropy = 1 - (2 * 0.6 + 1) / (0.8 + 1 + 1), -(np.log(0.8) + np.log(0.6)) / 2
    for name, expected in {"dice": dice, "cross_entropy": entropy, "both": dice + entropy}.items():
        assert Segment("ab", loss=name).loss(logits, truth) == pytest.approx([expected], 1e-5)
    monkeypatch.setattr(segment, "_training_pixels", lambda _: {"a": 3, "b": 1})
    loss = Segment("ab", loss="cross_entropy").training_loss(None, LossOptions(class_weighting=1))
    weighted = loss(logits, truth)
    assert weighted == pytest.approx([-(2 / 3 * np.log(0.8) + 2 * np.log(0.6)) / 2], 1e-5)

    assert TASK.loss(*scored)[2:] == pytest.approx([0, 0], abs=1e-6)
    assert np.isfinite(jax.grad(lambda x: TASK.loss(x, scored[1]).sum())(scored[0])).all()


@pytest.mark.parametrize(("is_older", "validated"), [(False, 0), (True, 0.75)])
def test_a_resumed_run_validates_as_it_began(is_older, validated):
    stored = read_json(FORMAT_1 / "count/segmenter/config.json")
    stored = migrations.manifest(stored | {"format_version": 1 if is_older else 2})
    task, truth = Segment(stored["classes"], **stored["task"]), strips(2, 0, 0, 0)
    nothing = np.float32(np.eye(2)[0 * truth])
    assert batch_metrics(task, nothing, truth)["iou"] == validated
    assert final_score(task, nothing, truth).metrics["iou"] == 0


def test_unpooling_equals_pytorchs_with_ties_and_gradients():
    def through(x):
        pooled, winners = unpooling.pool(x)
        return unpooling.unpool(pooled**3, winners)

    x, cotangent = timm_reference.pooling_inputs()
    y, pull_back = jax.vjp(through, x)
    expected = read_json(timm_reference.STORED)["unpooling"]
    np.testing.assert_array_equal([y, *pull_back(cotangent)], expected)


GEOMETRY = {"crop": 0.7, "horizontal_flip": 0.5, "vertical_flip": 0.5, "transpose": 0.5}


@pytest.mark.parametrize("rotation", [0, 180])
def test_a_mask_moves_with_its_image_and_gets_no_new_value(rotation):
    mask = np.kron(np.random.default_rng(0).choice([1, 4, 9], (3, 4)), np.ones((20, 20)))
    canvas = np.uint8(np.pad(mask, [(0, 10), (0, 10)], constant_values=7))
    augmenter = Augmenter(
        GEOMETRY | {"rotation": rotation}, Preprocessing(48, 1, (0,) * 3, (1,) * 3, "squash")
    )
    draws, extents = (jax.random.key(0), np.arange(16)), np.tile(mask.shape, (16, 1))
    photos = np.tile(canvas[..., None], (16, 1, 1, 3))
    images, _ = jax.jit(augmenter.__call__)(*draws, photos, extents)
    masks = augmented_masks(augmenter, *draws, photos[..., 0], extents)
    assert set(np.unique(masks)) == {1, 4, 9, *[IGNORED] * bool(rotation)}
    levels = np.asarray(images[..., 0]) * 255
    unmixed = np.isin(levels.round(3), [0, 1, 4, 9])
    assert unmixed.mean() > 0.8
    np.testing.assert_array_equal(
        levels.round()[unmixed], np.where(masks == IGNORED, 0, masks)[unmixed]
    )


def test_it_learns_and_its_score_is_that_of_the_masks_that_it_writes(rosettes, segmenter, tmp_path):
    run_cli(
        "predict", segmenter, "--split=test", "--out", tmp_path / "p.csv", "--masks", tmp_path / "m"
    )
    scores = {}
    for row in read_csv(tmp_path / "p.csv"):
        with (
            Image.open(row["mask"]) as ours,
            Image.open(rosettes / row["file"].replace("rgb", "fg")) as true,
        ):
            assert ours.size == true.size
            mask, truth = np.asarray(ours).ravel(), np.asarray(true).ravel()
        assert set(np.unique(mask)) == {0, 255}
        assert int(row["area_pixels"]) == np.count_nonzero(mask)
        assert float(row["area_fraction"]) == pytest.approx(np.mean(mask > 0), abs=1e-6)
        scores.setdefault(row["file"][:2], []).append(metrics.jaccard_score(truth, mask > 0))
    result = read_json(segmenter / "result.json")
    assert result["test"]["iou"] == pytest.approx(np.concatenate(list(scores.values())).mean())
    assert result["test"]["iou"] > 0.7
    by_subset = {name: own["iou"] for name, own in result["subsets"]["test"].items()}
    assert by_subset == pytest.approx({name: np.mean(own) for name, own in scores.items()})
    assert plantjax.load(segmenter).evaluate() == pytest.approx(result["test"])
    page = (segmenter / "report.html").read_text()
    assert all(text in page for text in ("Worst masks first", "Scores per subset", "generated"))


BY_COLOUR = SEGMENTER | {
    "data.mask_classes": "soil=0,crop=1,weed=2",
    "data.test_views": "flips",
    "model.depth": 1,
    "optim.name": "sgd",
    "optim.learning_rate": 0.1,
}


def patches(seed, rows=4, columns=5):
    """A photo whose colours tell the classes, and its mask."""
    classes = np.random.default_rng(seed).integers(0, 3, (rows, columns), np.uint8)
    classes = classes.repeat(8, axis=0).repeat(8, axis=1)
    return np.uint8(200 * np.eye(3)[classes]), classes


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """Holds `data` of three classes, and a `run` on it."""
    root = tmp_path_factory.mktemp("field")
    for i in range(20):
        for folder, pixels in zip(("images", "masks"), patches(i), strict=True):
            (root / "data" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / f"data/{folder}/{i}.png")
    run_tiny(root / "data", root / "run", BY_COLOUR)
    return root


def test_several_classes_come_out_as_a_palette(field, tmp_path):
    assert read_json(field / "run/result.json")["test"]["iou"] > 0.9
    run_cli(
        "predict",
        field / "run",
        field / "data",
        "--out",
        tmp_path / "p.csv",
        "--masks",
        tmp_path / "m",
    )
    rows = read_csv(tmp_path / "p.csv")
    assert len(rows) == 20  # The true masks are not taken for photos.
    with Image.open(tmp_path / "m/images/19.png") as mask:
        assert np.mean(np.asarray(mask) == patches(19)[1]) > 0.95
        weed = np.mean(np.asarray(mask) == 2)
    assert float(rows[19]["area_fraction_weed"]) == pytest.approx(weed, abs=1e-6)


def test_masks_reach_the_step_alike_by_every_route(field):
    host = make_trainer(field / "data", BY_COLOUR).train_feed.load(1)
    trainer = make_trainer(field / "data", BY_COLOUR | {"train.devices": 4}, hardware.GPU)
    feed = trainer.train_feed
    device = jax.jit(trainer.steps.inputs)(
        feed.resident, feed.load(1), trainer.hyperparameters.seed, 1
    )
    np.testing.assert_array_equal(device["targets"], host["targets"])


def test_tiles_keep_the_detail_that_a_large_photo_would_lose(field):
    (photo, truth), run = patches(0, 31, 47), plantjax.load(field / "run")
    whole, tiled = (run.predict(photo, tile=side)[0]["mask"] for side in (0, 36))
    assert np.mean(tiled == truth) > 0.95 > 0.8 > np.mean(whole == truth)


@pytest.mark.parametrize("length", [1, 63, 64, 65, 112, 113, 1000])
def test_tiles_overlap_and_their_kept_parts_cover_the_photo_once(length):
    spans = tiles._spans(length, 64)
    assert [i for span in spans for i in range(length)[span.kept]] == list(range(length))
    for span in spans:
        assert span.start == 0 or span.kept.start - span.start >= 8
        assert span.stop == length or span.stop - span.kept.stop >= 8


def test_masks_never_replace_or_join_a_users_files(rosettes, segmenter, tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", ["a.png", "a.jpg", "b.jpg"], (30, 50))
    predict = ["predict", segmenter, photos, "--out", tmp_path / "p.csv", "--masks"]
    for _ in range(2):
        run_cli(*predict, tmp_path / "m")
    assert {path.name for path in tmp_path.glob("m/*.png")} == {"a.png.png", "a.jpg.png", "b.png"}
    write_photos(tmp_path / "m", ["b.png"])  # Corrected by hand.
    assert "m/b.png exists" in refusal(capsys, [*predict, tmp_path / "m"])
    before = contents(write_photos(tmp_path / "truth", ["b.png"]))
    assert "plantjax did not write this version" in refusal(capsys, [*predict, tmp_path / "truth"])
    assert contents(tmp_path / "truth") == before
    for place in (photos / "masks", rosettes / "A1"):
        assert "taken for your data" in refusal(capsys, [*predict, place])


def test_an_edited_mask_is_neither_served_stale_nor_scored_silently(
    rosettes, segmenter, tmp_path, capsys
):
    copy = shutil.copytree(rosettes, tmp_path / "copy")
    before = make_trainer(copy, SEGMENTER).val_feed.load(0)["targets"]
    for path in copy.glob("A1/*_fg.png"):
        with Image.open(path) as mask:
            mask.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    assert not np.array_equal(make_trainer(copy, SEGMENTER).val_feed.load(0)["targets"], before)
    assert "mask changed" in refusal(
        capsys, ["evaluate", segmenter, "--split=test", "--data", copy]
    )


@pytest.mark.parametrize("model", ["segnet", "unet", "unet_resnet18"])
def test_each_segmenter_lowers_for_cuda(rosettes, model):
    settings = SEGMENTER | {"model.name": model, "model.depth": 0, "data.image_size": 32}
    traced = make_trainer(rosettes, settings, hardware.GPU).trace_train()
    assert "xbf16>" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"model.name": "small_cnn", "model.width": 0, "model.depth": 0},
            "an output for each pixel",
        ),
        ({"data.image_size": 50}, "multiple of 4; use 48 or 52"),
        ({"data.fit": "crop"}, "would cut off"),
        ({"model.name": "segnet", "data.image_size": 32}, "segnet has a fixed depth"),
    ],
)
def test_mistakes_name_their_remedy(rosettes, tmp_path, capsys, settings, message):
    assert message in refusal(
        capsys, tiny_arguments(rosettes, tmp_path / "run", SEGMENTER | settings)
    )
