"""Masks as people save them."""

import dataclasses
import re

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import read_data, write_photos

from plantjax import UserError
from plantjax.augment.preprocessing import IGNORED
from plantjax.data.generated import rosettes
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import Mask

SEGMENT, COUNT = {"task": "segment"}, {"task": "count"}
COLOURS = np.random.default_rng(0).integers(50, 256, (256, 3), np.uint8) * (np.arange(256) > 0)[
    :, None
].astype(np.uint8)


@pytest.fixture(scope="module")
def leaves_by_plant():
    """Labels [H, W], a number per leaf."""
    directory = rosettes.DIRECTORIES["A2"]
    return [rosettes.draw(np.random.default_rng(i), directory)[1] for i in range(12)]


def grey(values):
    return Image.fromarray(np.uint8(values))


def indexed(values, colours=COLOURS):
    image = grey(values)
    image.putpalette(np.uint8(colours).tobytes())
    return image


def with_shades(plant):
    """A quarter or three quarters at each corner of the outline, as when a mask is halved."""
    corner = (plant != np.roll(plant, 1, 0)) & (plant != np.roll(plant, 1, 1))
    return np.where(corner, np.where(plant, 191, 64), 255 * plant)


def written(root, masks, suffix="png"):
    (root / "masks").mkdir(parents=True)
    for i, mask in enumerate(masks):
        write_photos(root, [f"images/{i}.png"], mask.size[::-1])
        mask.save(root / f"masks/{i}.{suffix}")
    return root


def read_masks(root, settings=()):
    data = read_data(root, SEGMENT | dict(settings))
    return [data.target.masks.read(data.photos[sample.file]) for sample in data.samples], data


FORMS = {
    "0 and 1": lambda labels, i: grey(labels > 0),
    "0 and 255": lambda labels, i: grey(255 * (labels > 0)),
    "either": lambda labels, i: grey((1, 255)[i % 2] * (labels > 0)),
    "one bit": lambda labels, i: Image.fromarray(labels > 0),
    "16 bits": lambda labels, i: Image.fromarray(np.uint16(65535) * (labels > 0)),
    "palette": lambda labels, i: indexed(labels > 0),
    "black palette": lambda labels, i: indexed(labels > 0, np.zeros((2, 3))),
    "renumbered palette": lambda labels, i: indexed(
        (labels > 0) ^ i % 2, np.roll([[0] * 3, [255] * 3], i, 0)
    ),
    "white as RGB": lambda labels, i: grey(255 * (labels > 0)).convert("RGB"),
    "one colour": lambda labels, i: indexed(labels > 0).convert("RGBA"),
    "black on a clear layer": lambda labels, i: Image.merge(
        "LA", [grey(0 * labels), grey(255 * (labels > 0))]
    ),
    "a number per leaf": lambda labels, i: grey(labels),
    "an index per leaf": lambda labels, i: indexed(labels),
    "a colour per leaf": lambda labels, i: indexed(labels).convert("RGB"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_mask(tmp_path, leaves_by_plant, form):
    written(tmp_path, [FORMS[form](labels, i) for i, labels in enumerate(leaves_by_plant)])
    masks, data = read_masks(tmp_path)
    assert data.target.masks.encoding.classes == ("background", "plant")
    np.testing.assert_array_equal(masks, np.array(leaves_by_plant) > 0)


@pytest.mark.parametrize(
    ("form", "suffix", "share"),
    [
        ("0 and 255", "jpg", 0),
        ("white as RGB", "jpg", 0),
        ("red", "jpg", 0.01),
        ("soft", "png", 0.003),
        ("halved", "png", 0),
        ("stray", "png", 0),
    ],
)
def test_ringing_and_soft_edges_are_rounded_away(tmp_path, leaves_by_plant, form, suffix, share):
    forms = FORMS | {
        "red": lambda labels, i: indexed(labels > 0, [[0, 0, 0], [255, 0, 0]]).convert("RGB"),
        "halved": lambda labels, i: grey(with_shades(labels > 0)),
        "stray": lambda labels, i: grey(
            (labels > 0) * (255 - (np.arange(labels.size) % 47 == 0).reshape(labels.shape))
        ),
        "soft": lambda labels, i: grey(255 * (labels > 0)).filter(ImageFilter.GaussianBlur(0.5)),
    }
    written(tmp_path, [forms[form](labels, 0) for labels in leaves_by_plant], suffix)
    assert np.mean(read_masks(tmp_path)[0] != (np.array(leaves_by_plant) > 0)) <= share


def test_a_black_plant_is_asked_about_and_then_read(tmp_path, leaves_by_plant):
    written(tmp_path, [grey(255 * (labels == 0)) for labels in leaves_by_plant])
    with pytest.raises(UserError, match=r"(?s)values 0, 255, which.*data.mask_kind=black_plant"):
        read_masks(tmp_path)
    masks, _ = read_masks(tmp_path, {"data.mask_kind": "black_plant"})
    np.testing.assert_array_equal(masks, np.array(leaves_by_plant) > 0)


def field(i):
    """Soil, with three crop plants and two weeds; the first photo has no weed."""
    classes = np.zeros((40, 48), np.uint8)
    for x in (2, 18, 34):
        classes[4 + i : 16 + i, x : x + 8] = 1
    classes[32:38, 4:10] = classes[30:36, 30:40] = 2 * (i > 0)
    return classes


@pytest.mark.parametrize(
    ("form", "suffix", "settings", "names"),
    [
        (grey, "png", {}, ("0", "1", "2")),
        (indexed, "png", {}, ("0", "1", "2")),
        ("colours", "png", {}, ("0", "#00ff00", "#ff0000")),
        (
            "colours",
            "png",
            {"data.mask_classes": "soil=0,crop=#00FF00,weed=#ff0000"},
            ("soil", "crop", "weed"),
        ),
        (
            "colours",
            "jpg",
            {"data.mask_classes": "soil=#000000,crop=#00ff00,weed=#ff0000"},
            ("soil", "crop", "weed"),
        ),
    ],
)
def test_several_classes(tmp_path, form, suffix, settings, names):
    def coloured(classes):
        return indexed(classes, [[0, 0, 0], [0, 255, 0], [255, 0, 0]]).convert("RGB")

    truth = np.array([field(i) for i in range(10)])
    written(tmp_path, [(coloured if form == "colours" else form)(one) for one in truth], suffix)
    masks, data = read_masks(tmp_path, settings)
    assert data.target.masks.encoding.classes == names
    assert np.mean(masks != truth) <= (
        0.02 if suffix == "jpg" else 0
    )  # It halves the colours' detail.


def test_an_unlabelled_value_is_asked_about_and_then_ignored(tmp_path):
    truth = np.array([np.where(field(i) == 2, IGNORED, field(i)) for i in range(10)])
    written(tmp_path, list(map(grey, truth)))
    with pytest.raises(UserError, match=r"(?s)values 0, 1, 255, which.*data.mask_ignore"):
        read_masks(tmp_path)
    masks, data = read_masks(tmp_path, {"data.mask_ignore": "255"})
    np.testing.assert_array_equal(masks, truth)
    assert "In the masks, 0 is background, 255 is ignored, the rest is plant." in data.index.notes
    with pytest.raises(UserError, match=r"1\.png has the value 255, which is none of 0, 1"):
        read_masks(tmp_path, {"data.mask_classes": "soil=0,crop=1"})


def test_a_few_single_patches_could_be_leaves_or_classes(tmp_path):
    written(tmp_path, [grey(field(i)[:, :16]) for i in range(10)])
    with pytest.raises(UserError, match="values 0, 1, 2, which"):
        read_masks(tmp_path)
    assert read_masks(tmp_path, {"data.mask_kind": "plant"})[0][1].max() == 1
    assert read_masks(tmp_path, {"data.mask_kind": "classes"})[0][1].max() == 2


def test_missing_and_wrongly_sized_masks_are_named(tmp_path):
    written(tmp_path, [grey(field(i) > 0) for i in range(10)])
    (tmp_path / "masks/3.png").rename(tmp_path / "masks/3_mask.PNG")
    (tmp_path / "masks/4.png").unlink()
    with pytest.raises(UserError, match=r"its name:\n  .*images/4\.png has none in .*masks$"):
        read_masks(tmp_path)
    grey(field(4).T).save(tmp_path / "masks/4.png")
    with pytest.raises(UserError, match=r"masks/4\.png is 40 x 48, its photo 48 x 40"):
        read_masks(tmp_path)


@pytest.mark.parametrize("form", ["a number per leaf", "an index per leaf", "a colour per leaf"])
def test_counts_come_from_masks_with_a_value_per_leaf(tmp_path, leaves_by_plant, form):
    with_gaps = [labels * 2 for labels in leaves_by_plant]
    data = read_data(written(tmp_path, [FORMS[form](labels, 0) for labels in with_gaps]), COUNT)
    assert [int(s.target) for s in data.samples] == [labels.max() for labels in leaves_by_plant]


@pytest.mark.parametrize(
    ("form", "suffix", "message"),
    [("0 and 255", "png", "not one for each leaf"), ("a colour per leaf", "jpg", "JPEG")],
)
def test_masks_that_cannot_count_are_refused(tmp_path, leaves_by_plant, form, suffix, message):
    written(tmp_path, [FORMS[form](labels, 0) for labels in leaves_by_plant], suffix)
    with pytest.raises(UserError, match=message):
        read_data(tmp_path, COUNT)


def test_a_table_names_masks_or_counts(tmp_path, leaves_by_plant):
    written(tmp_path, list(map(indexed, leaves_by_plant)))
    counts = [str(labels.max()) for labels in leaves_by_plant]
    rows = [f"{i}.png;{i};{count},0;tray {i % 2}" for i, count in enumerate(counts)]
    (tmp_path / "labels.csv").write_text("\n".join(["Image;Mask;Leaf count;Subset", *rows]))
    np.testing.assert_array_equal(read_masks(tmp_path)[0], np.array(leaves_by_plant) > 0)
    for column in ("", "mask"):
        samples = read_data(tmp_path, COUNT | {"data.target_column": column}).samples
        assert [sample.target for sample in samples] == counts
    assert samples[1].subset == "tray 1"
    (tmp_path / "labels.csv").write_text("file,count\n0.png,4\n1.png,4.5\n2.png,-1\n")
    with pytest.raises(UserError, match=r"(?s)whole number.*1\.png: '4\.5'.*2\.png: '-1'"):
        read_data(tmp_path, COUNT)


@pytest.mark.parametrize(
    ("settings", "masks", "suffixes", "message"),
    [
        (
            SEGMENT,
            lambda labels, i: np.array([255, 0, 128])[field(i)],
            ["png"],
            "more than one way",
        ),
        (SEGMENT, lambda labels, i: labels > 0, ["png", "jpg"], "JPEG has erased"),
        (COUNT, lambda labels, i: field(i), ["png"], "not one for each leaf"),
        (COUNT, lambda labels, i: np.where(labels, labels - 1, 255), ["png"], "black background"),
        (COUNT, lambda labels, i: with_shades(labels > 0), ["png"], "smoothed edges"),
    ],
)
def test_masks_that_would_be_misread_are_refused(
    tmp_path, leaves_by_plant, settings, masks, suffixes, message
):
    for suffix in suffixes:
        written(
            tmp_path / suffix,
            [grey(masks(*pair[::-1])) for pair in enumerate(leaves_by_plant)],
            suffix,
        )
    with pytest.raises(UserError, match=message):
        read_data(tmp_path, settings)


@pytest.mark.parametrize("column", ["count", "label"])
def test_a_table_without_masks_still_gives_its_splits_and_groups(tmp_path, leaves_by_plant, column):
    written(tmp_path, list(map(indexed, leaves_by_plant)))
    rows = [f"{i}.png,{i % 3},{('train', 'val', 'test')[i // 4]},p{i // 2}" for i in range(12)]
    (tmp_path / "labels.csv").write_text("\n".join([f"file,{column},split,group", *rows]))
    masks, data = read_masks(tmp_path)
    np.testing.assert_array_equal(masks, np.array(leaves_by_plant) > 0)
    assert [(s.split, s.group) for s in data.samples[7:9]] == [("val", "p3"), ("test", "p4")]


def seeds(count, side, gap=2, step=1):
    """Square instances, numbered in 16 bits."""
    numbers = np.arange(1, 19 * 19 + 1).reshape(19, 19)
    square = np.pad(np.ones((side, side), int), (0, gap))
    return np.uint16(np.kron(step * numbers * (numbers <= count), square))


@pytest.mark.parametrize(
    ("suffix", "shape"),
    [
        ("png", {"side": 6}),
        ("tif", {"side": 6}),
        ("png", {"side": 2}),  # As small as the shades along a smoothed edge.
        ("tif", {"side": 5, "gap": 0}),  # They cover most of the edges.
        ("png", {"side": 6, "step": 200}),
    ],
)
def test_hundreds_of_instances_are_segmented_and_counted(tmp_path, suffix, shape):
    counts = [256, 300, 255, 40, 327, 257, 260, 270, 280, 290]
    truth = np.array([seeds(count, **shape) for count in counts])
    written(tmp_path, list(map(Image.fromarray, truth)), suffix)
    np.testing.assert_array_equal(read_masks(tmp_path)[0], truth > 0)
    assert [int(sample.target) for sample in read_data(tmp_path, COUNT).samples] == counts


@pytest.mark.parametrize("white", [4095, 65535])
def test_shades_in_16_bits_are_not_instances(tmp_path, leaves_by_plant, white):
    soft = [with_shades(labels > 0) * white // 255 for labels in leaves_by_plant]
    written(tmp_path, [Image.fromarray(np.uint16(mask)) for mask in soft])
    np.testing.assert_array_equal(read_masks(tmp_path)[0], np.array(leaves_by_plant) > 0)


def test_a_stored_meaning_rounds_as_it_did():
    stored = {"labels": {"0": 0}, "other": 1, "by_index": True, "levels": [0, 201]}
    encoding, numbers = MaskEncoding("ab", **stored, is_smoothed_set=False), seeds(300, side=2)
    mask = Mask(numbers, None, is_lossy=False, orientation=1)
    np.testing.assert_array_equal(encoding.apply(mask), numbers > 100)
    exact = dataclasses.replace(encoding, is_numbered_set=True)
    np.testing.assert_array_equal(exact.apply(mask), numbers > 0)


def diseased(i, lesions):
    """One leaf. Every third is healthy."""
    classes = np.zeros((40, 64), np.uint8)
    classes[4 : 24 + i, 4:60] = 1
    for x, y in lesions if i % 3 else ():
        classes[y : y + 5, x : x + 5] = 2
    return classes


def in_colour(classes, colours=((0, 0, 0), (0, 176, 0), (255, 0, 0))):
    return indexed(classes, colours).convert("RGB")


@pytest.mark.parametrize("lesions", [[(10, 10)], [(10, 4), (30, 4)], [(10, 10), (30, 4), (50, 9)]])
def test_a_leaf_and_its_lesions_are_classes_and_not_two_leaves(tmp_path, lesions):
    truth = np.array([diseased(i, lesions) for i in range(10)])
    masks, data = read_masks(written(tmp_path, list(map(in_colour, truth))))
    assert data.target.masks.encoding.classes == ("0", "#00b000", "#ff0000")
    np.testing.assert_array_equal(masks, truth)
    with pytest.raises(UserError, match="not one for each leaf"):
        read_data(tmp_path, COUNT)


def test_stray_pixels_in_a_few_masks_are_no_class(tmp_path):
    masks = [255 * diseased(i, []) for i in range(10)]
    masks[3][10, 10:50:4] = 254
    with pytest.raises(UserError, match="values 0, 254, 255, which"):
        read_masks(written(tmp_path, list(map(grey, masks))))


@pytest.mark.parametrize("background", [(0, 0, 0), (255, 255, 255)])
def test_the_first_remedy_keeps_every_value_and_the_background(tmp_path, background):
    truth = np.array([diseased(i, [(10, 4)]) for i in range(10)])
    colours = background, (0, 176, 0), (255, 0, 0)
    with pytest.raises(UserError, match="more than one way") as refusal:
        read_masks(written(tmp_path, [in_colour(one, colours) for one in truth]))
    remedy = re.search(r"(data\.\w+)=(\S+)", str(refusal.value)).groups()
    np.testing.assert_array_equal(read_masks(tmp_path, [remedy])[0], truth)
