"""Image files as people have them."""

import io
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support import (
    SHARED,
    needs_real_photos,
    read_csv,
    read_data,
    refusal,
    run_cli,
    run_tiny,
    tiny_arguments,
    write_photos,
)

from plantjax import UserError
from plantjax.augment.preprocessing import DEFAULT_DECODING
from plantjax.data.generated import leaves
from plantjax.data.images import decode

LEAF = np.asarray(leaves.draw_leaf(np.random.default_rng(0), "rust"))[:64]
GREY = np.repeat(LEAF[..., 1:2], 3, axis=2)
FORMATS = SHARED / "formats"
# By EXIF orientation, how a camera stores an upright picture.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def read(source):
    photo, size = decode.read_with_size(source, lambda *_: 1, DEFAULT_DECODING)
    assert size == (photo.height, photo.width)
    return np.asarray(photo)


def saved(image, kind, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tagged(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(pixels, size=None, last=b""):
    """Of 16 bits, which Pillow cannot write in colour: [H, W, 1 to 4]."""
    height, width = size or pixels.shape[:2]
    header = struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[pixels.shape[2] - 1])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", rows), last, chunk(b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def tiff(pixels, order="<", deflate=False, extra=None):
    """[H, W, bands] of any type, in one strip."""
    height, width, bands = pixels.shape
    data = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    data += b"\0" * (len(data) % 2)
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if deflate else 1}
    tags |= {262: 2 if bands >= 3 else 1, 273: 8, 277: bands, 278: height, 279: len(data)}
    tags |= {} if extra is None else {338: extra}
    tags[339] = " uif".index(pixels.dtype.kind)
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_turned_upright(kind, orientation):
    encoded = saved(STORED[orientation](LEAF), kind, exif=tagged(orientation))
    untagged = read(saved(STORED[orientation](LEAF), kind))
    for source in (encoded, Image.open(io.BytesIO(encoded))):
        np.testing.assert_array_equal(STORED[orientation](read(source)), untagged)


def test_12_bits_are_found_in_a_pillow_image_and_a_pgm_too():
    opened = Image.open(io.BytesIO(png(LEAF * np.uint16(16))))
    np.testing.assert_array_equal([read(opened), read(opened)], [LEAF, LEAF])
    np.testing.assert_array_equal(read(saved(GREY[..., 0] * np.uint16(16), "PPM")), GREY)


def test_a_png_may_have_its_orientation_after_its_pixels():
    late = chunk(b"eXIf", tagged(6).tobytes().removeprefix(b"Exif\0\0"))
    np.testing.assert_array_equal(read(png(np.rot90(LEAF) * np.uint16(16), last=late)), LEAF)


@pytest.mark.parametrize(
    ("mode", "kind", "expected", "error"),
    [
        ("RGBA", "PNG", LEAF, 0),
        ("CMYK", "TIFF", LEAF, 0),
        ("CMYK", "JPEG", LEAF, 4),
        ("P", "PNG", LEAF, 20),
        ("L", "PNG", GREY, 0),
        ("LA", "TIFF", GREY, 0),
    ],
)
def test_every_mode_becomes_rgb(mode, kind, expected, error):
    found = read(saved(Image.fromarray(expected).convert(mode), kind))
    assert np.abs(found.astype(int) - expected).mean() <= error


@pytest.mark.parametrize("factor", [1, 16, 257])
@pytest.mark.parametrize(
    ("write", "bands"),
    [
        *((png, bands) for bands in (1, 2, 3, 4)),
        *((tiff, bands) for bands in (1, 3, 4)),
        (lambda pixels: tiff(pixels, ">"), 3),
        (lambda pixels: tiff(pixels, deflate=True), 3),
        (lambda pixels: tiff(pixels, ">", deflate=True), 3),
    ],
)
def test_16_bits_are_neither_clipped_nor_black(write, bands, factor):
    colour = (LEAF if bands >= 3 else GREY[..., :1]) * np.uint16(factor)
    alpha = np.full((*LEAF.shape[:2], 1 - bands % 2), 65535, np.uint16)
    np.testing.assert_array_equal(
        read(write(np.dstack([colour, alpha]))), LEAF if bands >= 3 else GREY
    )


@pytest.mark.parametrize(
    ("encoded", "cause"),
    [
        (tiff(LEAF[..., :1].astype(np.int8)), "signed"),
        (tiff(LEAF[..., :1].astype(np.int16)), "signed"),
        (tiff(LEAF.astype(np.float32)), "float"),
        (tiff(LEAF[..., :1].astype(np.uint32)), "32-bit"),
        (tiff(np.dstack([LEAF, GREY[..., 0]]), extra=0), "multiband, with 4 bands"),
        (tiff(np.dstack([LEAF, GREY])), "multiband, with 6 bands"),
        (saved(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]), "stack"),
        (b"", "empty"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_photo_is_told_why(encoded, cause):
    with pytest.raises(decode.UnreadablePhoto, match=cause):
        read(encoded)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
def test_a_file_cut_anywhere_is_unreadable_even_at_thumbnail_size(kind):
    encoded = saved(LEAF, kind)
    for share in (0.002, 0.01, 0.3, 0.9):
        with pytest.raises(decode.UnreadablePhoto):
            decode.with_short_side(encoded[: int(share * len(encoded))], 8)


def test_50_megapixels_are_read_and_a_larger_image_is_refused_in_little_memory(tmp_path):
    Image.fromarray(LEAF).resize((8660, 5773), Image.Resampling.NEAREST).save(tmp_path / "50.jpg")
    for name, size in (("over", (11_000, 11_000)), ("huge", (100_000, 100_000))):
        with (tmp_path / name).open("wb") as file:
            file.write(png(np.zeros((1, 1, 3)), size))
            file.truncate(2**32)
    code = """
import resource, psutil
from plantjax.data.images import decode
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**26, -1))
for name in ("50.jpg", "over", "huge"):
    try:
        print(decode.with_short_side(name, 224).size)
    except decode.UnreadablePhoto as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert lines.startswith("(1083, 722)")
    assert lines.count("more than 120 megapixels") == 2


@needs_real_photos
def test_real_files_of_every_format():
    for path in FORMATS.glob("exif-orientation/*.jpg"):
        np.testing.assert_array_equal(read(path), ImageOps.exif_transpose(Image.open(path)))
    for path in FORMATS.glob("pngsuite/*.png"):
        assert read(path).shape[2] == 3
    deep, plain, grey = (
        read(FORMATS / f"heif/{n}__128x128.heif") for n in ("RGB_10", "RGB_8", "L_8")
    )
    assert deep.shape == plain.shape == grey.shape == (128, 128, 3)
    assert np.abs(deep.astype(int) - plain.swapaxes(0, 1)).mean() < 5 < plain.std()
    expected = read(FORMATS / "tiff/shapes_uncompressed.tif")
    for name in ("deflate", "lzw", "lzw_planar", "lzw_tiled"):
        np.testing.assert_array_equal(read(FORMATS / f"tiff/shapes_{name}.tif"), expected)
    with pytest.raises(decode.UnreadablePhoto, match="signed"):
        read(FORMATS / "tiff/earthlab.tif")


def write_turned_masks(root, shape, masks_are, orientations=STORED, shows=True):
    """A plant off the centre, in each orientation. Returns the upright mask."""
    mask, rng = np.zeros(shape, np.uint8), np.random.default_rng(0)
    mask[4:16, 6:30] = 1
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for i, orientation in enumerate([*orientations] * 3):
        photo = np.uint8(rng.integers(0, 60, (*shape, 3)) + shows * mask[..., None] * [0, 150, 0])
        Image.fromarray(STORED[orientation](photo)).save(
            root / f"images/{i}.jpg", exif=tagged(orientation)
        )
        drawn = mask if masks_are == "upright" else STORED[orientation](mask)
        tag = tagged(orientation if masks_are == "tagged" else 1)
        Image.fromarray(drawn).save(root / f"masks/{i}.png", exif=tag)
    return mask


def masks_of(root, settings=None):
    data = read_data(root, {"task": "segment"} | (settings or {}))
    return np.stack([data.target.masks.read(photo) for photo in data.photos.values()])


@pytest.mark.parametrize("masks_are", ["upright", "stored", "tagged"])
@pytest.mark.parametrize("shape", [(40, 60), (48, 48)])
def test_masks_stay_on_their_plants_in_every_orientation(tmp_path, shape, masks_are):
    expected = write_turned_masks(tmp_path, shape, masks_are)
    assert (masks_of(tmp_path) == expected).all()


def test_masks_that_could_lie_either_way_are_asked_about(tmp_path):
    expected = write_turned_masks(tmp_path, (40, 60), "stored", [3, 3], shows=False)
    with pytest.raises(UserError, match=r"(?s)images/0\.jpg.*data\.mask_orientation"):
        masks_of(tmp_path)
    assert (masks_of(tmp_path, {"data.mask_orientation": "stored"}) == expected).all()


def test_one_mask_that_lies_otherwise_than_the_rest_is_named(tmp_path):
    upright = write_turned_masks(tmp_path, (40, 60), "stored", [3] * 6)
    Image.fromarray(upright).save(tmp_path / "masks/5.png")
    with pytest.raises(UserError, match=r"than the rest:\n.*images/5\.jpg\nSave"):
        masks_of(tmp_path)


def damage(root, names):
    for name, length in zip(names, (0, 1500, 40), strict=False):
        (root / name).write_bytes((root / name).read_bytes()[:length])


@pytest.mark.parametrize("find_copies", [True, False])
def test_bad_files_are_named_in_one_list(tmp_path, capsys, find_copies):
    names = [f"{split}/{c}/{i}.jpg" for split in ("train", "test") for c in "ab" for i in range(5)]
    data, bad = write_photos(tmp_path / "data", names, (64, 64)), [names[0], names[-1], names[6]]
    damage(data, bad)
    (data / "train/a/gone.jpg").symlink_to(tmp_path / "nowhere")
    arguments = tiny_arguments(data, tmp_path / "run", {"data.find_copies": find_copies})
    message = refusal(capsys, arguments)
    assert all(name in message for name in [*bad, "gone.jpg", "--config.data.skip_unreadable"])
    assert not (tmp_path / "run").exists()


def test_skipped_files_are_recorded_and_the_rest_is_as_without_them(leaves, tmp_path, capsys):
    data, run = shutil.copytree(leaves, tmp_path / "data"), tmp_path / "run"
    bad = ["rust/x.jpg", "rust/y.jpg"]
    damage(write_photos(data, bad, (64, 64)), bad)
    run_tiny(data, run, {"data.skip_unreadable": True, "train.epochs": 1})
    assert [row["file"] for row in read_csv(run / "skipped.csv")] == bad
    assert "Skipped 2 unreadable files" in (run / "report.html").read_text()
    clean = read_data(leaves, {"data.val_fraction": 0.15, "data.test_fraction": 0.15}).samples
    used = [(row["file"], row["split"]) for row in read_csv(run / "split.csv")]
    assert used == [(sample.file, sample.split) for sample in clean]
    assert "--skip-unreadable" in refusal(capsys, ["evaluate", run, "--data", data])
    run_cli("evaluate", run, "--data", data, "--skip-unreadable")


@pytest.mark.parametrize("task", ["segment", "count"])
def test_bad_masks_are_listed_and_skipped_with_bad_photos(rosettes, tmp_path, task):
    data = shutil.copytree(rosettes / "A1", tmp_path / "A1", ignore=lambda *_: ["A1.csv"])
    bad = [
        "plant001_rgb.png",
        "plant002_rgb.png",
        f"plant003_{'fg' if task == 'segment' else 'label'}.png",
    ]
    damage(data, bad)
    with pytest.raises(UserError, match="(?s)" + ".*".join(bad)):
        read_data(data, {"task": task})
    found = read_data(data, {"task": task, "data.skip_unreadable": True})
    assert (list(found.skipped), len(found.samples)) == (bad, 11)
