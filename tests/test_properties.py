"""What must hold for any input, tried on seeded random ones."""

import collections
import csv
import io

import jax
import numpy as np
import pytest
from PIL import Image
from support import augmented_masks

from plantjax import UserError
from plantjax.augment import Augmenter, Cropping
from plantjax.augment.preprocessing import IGNORED, VIEWS, Preprocessing
from plantjax.core import csv_files
from plantjax.data.index import Sample
from plantjax.data.layouts import sheet
from plantjax.data.splits import folds, holdout
from plantjax.tasks.classify import Classify
from plantjax.tasks.metrics import batch_sums, compute
from plantjax.training.batch_order import InOrder


def cases(count):
    return map(np.random.default_rng, range(count))


def random_samples(rng):
    """With unequal classes, some groups, and some identical photos."""
    count, classes = rng.integers(12, 200), rng.integers(1, 8)
    shares, groups = rng.dirichlet(np.ones(classes)), rng.integers(count // 3, 2 * count)
    return [
        Sample(
            f"{i}.jpg",
            f"class {rng.choice(classes, p=shares)}",
            group=f"plant {rng.integers(groups)}" * (rng.random() < 0.6),
            sha256=f"content {rng.integers(10 * count)}",
        )
        for i in range(count)
    ]


def test_a_split_is_a_partition_that_keeps_groups_and_ignores_order():
    for seed, rng in enumerate(cases(150)):
        samples, fractions = (
            random_samples(rng),
            dict(zip(("val", "test"), rng.uniform(0.05, 0.3, 2), strict=True)),
        )
        dealt = holdout.assign(samples, fractions, seed)
        assert [sample.file for sample in dealt] == [sample.file for sample in samples]
        assert {sample.split for sample in dealt} == {"train", "val", "test"}
        assert {s.target for s in dealt if s.split == "train"} == {s.target for s in samples}
        assert set(holdout.assign(samples[::-1], fractions, seed)) == set(dealt)

        by_fold = [folds.hold_out(dealt, fold, 2, seed) for fold in range(2)] * (len(samples) > 40)
        for own in (dealt, *by_fold):
            sides = collections.defaultdict(set)
            for sample in own:
                for tie in sample.links:
                    sides[tie].add(sample.split)
            assert all(len(found) == 1 for found in sides.values())
        assert not any(a.split == b.split == "fold" for a, b in zip(*by_fold, strict=True))


def test_padding_counts_every_row_once_and_changes_no_metric():
    task = Classify(list("abc"))
    for rng in cases(10):
        rows, batch = rng.integers(1, 40), rng.choice([1, 8, 64])
        logits, targets = rng.normal(size=(rows, 3)).astype(np.float32), rng.integers(3, size=rows)
        order = InOrder(rows, batch)
        batches = list(map(order, range(order.steps)))
        kept = np.concatenate([b["rows"][b["weight"] > 0] for b in batches])
        assert kept.tolist() == list(range(rows))
        sums = [
            jax.jit(batch_sums, static_argnums=0)(
                task, logits[b["rows"]], targets[b["rows"]], b["weight"]
            )
            for b in batches
        ]
        metrics = compute(task, jax.tree.map(lambda *parts: sum(parts), *jax.device_get(sums)))
        losses = np.logaddexp.reduce(logits, axis=1) - logits[range(rows), targets]
        assert metrics["accuracy"] == pytest.approx(np.mean(logits.argmax(axis=1) == targets))
        assert metrics["loss"] == pytest.approx(losses.mean(), rel=1e-5)


@pytest.mark.parametrize("whole", [False, True])
def test_any_geometry_moves_photo_and_mask_alike_and_never_shows_the_canvas(whole):
    rng, count = np.random.default_rng(0), 64
    extents = rng.integers(24, 81, (count, 2)).astype(np.int32)
    canvases, masks = (
        np.full((count, 80, 80, 3), 255, np.uint8),
        np.full((count, 80, 80), 7, np.uint8),
    )
    for canvas, mask, (height, width) in zip(canvases, masks, extents, strict=True):
        y, x = np.indices((height, width))
        mask[:height, :width] = (y < rng.uniform(0.3, 0.7) * height) & (x < 0.6 * width)
        canvas[:height, :width] = 200 * mask[:height, :width, None] * np.array([1, 0, 0])
    flips = dict.fromkeys(("horizontal_flip", "vertical_flip", "transpose"), 0.5)
    plain = Preprocessing(32, 1, (0, 0, 0), (1, 1, 1), "squash")
    augmenter = Augmenter(
        flips | {"crop": 0.7, "rotation": 180},
        plain,
        Cropping.NEVER if whole else Cropping.IN_TRAINING,
    )
    draws = jax.random.key(0), np.arange(count)
    images = np.asarray(jax.jit(augmenter.__call__)(*draws, canvases, extents)[0])
    moved = augmented_masks(augmenter, *draws, masks, extents)
    assert images[..., 1:].max() == 0
    assert set(np.unique(moved)) == {0, 1, IGNORED}
    differs = ((images[..., 0] > 100 / 255) != (moved == 1)) & (moved != IGNORED)
    assert differs.mean(axis=(1, 2)).max() < 0.02


def test_any_photo_has_views_of_the_models_size_from_within_it():
    for rng in cases(100):
        size, fit = int(rng.integers(8, 40)), rng.choice(["crop", "squash", "crop_or_pad"])
        preprocessing, extent = (
            Preprocessing(size, rng.uniform(0.1, 1), fit=fit),
            rng.integers(1, 90, 2),
        )
        views = preprocessing.views(
            Image.new("RGB", tuple(extent[::-1].tolist()), "white"), "ten_crop"
        )
        assert views.shape == (len(VIEWS["ten_crop"]), size, size, 3)
        white = size**2 if preprocessing.scales else np.minimum(extent, size).prod()
        assert (views[..., 0] == 255).sum(axis=(1, 2)).tolist() == [white] * 10


def random_cell(rng):
    pieces = [
        "NA",
        "001",
        "1.0",
        "é",
        "葉",
        "a b",
        ",",
        ";",
        "|",
        "\t",
        '"',
        "'",
        "\n",
        "=",
        "-",
        "#",
    ]
    return (
        f"x{''.join(rng.choice(pieces, rng.integers(4)))}x"
        if rng.random() < 0.7
        else rng.choice(pieces[:6])
    )


def test_a_table_reads_the_same_however_it_is_saved(tmp_path):
    path = tmp_path / "table.csv"
    for rng in cases(300):
        width = rng.integers(2, 5)
        rows = [[random_cell(rng) for _ in range(width)] for _ in range(rng.integers(1, 8))]
        header = [rng.choice(["file", " File", "FILE_NAME ", "Image Path"]), *"abc"[: width - 1]]
        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(list(",;\t|")),
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item(),
        )
        title = [["Trial of 2027", *[""] * (width - 1)], []] * rng.integers(2)
        writer.writerows([*title, header])
        for row in rows:
            writer.writerows([row, *[[""] * rng.choice([0, width])] * rng.integers(2)])
        path.write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))
        table = sheet.read(path, sheet.FILE_COLUMNS)
        assert table.rows == rows
        assert table.cells(table.find(sheet.FILE_COLUMNS)) == [row[0] for row in rows]


def test_any_bytes_are_a_table_or_a_message(tmp_path):
    path, outcomes = tmp_path / "table.csv", collections.Counter()
    for rng in cases(300):
        path.write_bytes(b"file,label\n" + bytes(rng.choice(list(b'ab,;"\n\r\0 \xe9'), 8).tolist()))
        try:
            outcomes[all(len(row) == 2 for row in sheet.read(path, ["file"]).rows)] += 1
        except UserError as error:
            outcomes[str(path) in str(error) and "message"] += 1
    assert outcomes.keys() == {True, "message"}


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    for rng in cases(100):
        cells = [
            "".join(rng.choice(list("=+-@'\t\r\n;,\"1a"), rng.integers(1, 4))) for _ in range(5)
        ]
        csv_files.write(tmp_path / "t.csv", ["text"], [[cell] for cell in cells])
        assert [row["text"] for row in csv_files.read_records(tmp_path / "t.csv")] == cells
        with (tmp_path / "t.csv").open(newline="") as file:
            shown = [row[0] for row in csv.reader(file)]
        assert all(cell[0] not in "=+-@\t\r" or cell[1:].isdecimal() for cell in shown)
