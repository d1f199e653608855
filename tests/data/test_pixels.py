"""What a viewer would show is what the model sees, in training and in prediction alike."""

import dataclasses
import io
import shutil
import struct

import numpy as np
import pytest
from PIL import Image
from support import FORMAT_1, read_data, read_json, run_tiny
from test_images import LEAF, png, saved, tagged, tiff

import plantjax
from plantjax.augment.preprocessing import DecodeOptions
from plantjax.data.images import cache, decode, photos
from plantjax.runs import migrations

# Display P3's primaries in XYZ under D50, and the matrix from its linear values to sRGB's.
P3_PRIMARIES = [
    (0.51512, 0.2412, -0.00105),
    (0.29198, 0.69225, 0.04189),
    (0.1571, 0.06657, 0.78407),
]
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])


def read(source, reading=None):
    return np.asarray(decode.read(source, lambda *_: 1, reading or DecodeOptions()))


def display_p3():
    def fixed(*values):
        return struct.pack(f">{len(values)}i", *(round(value * 65536) for value in values))

    white = fixed(0.9642, 1, 0.8249)
    curve = b"para\0\0\0\0\0\3\0\0" + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white}
    for letter, primary in zip((b"r", b"g", b"b"), P3_PRIMARIES, strict=True):
        tags |= {letter + b"XYZ": b"XYZ \0\0\0\0" + fixed(*primary), letter + b"TRC": curve}
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(body), len(content))
        body += content
    header = struct.pack(">I4x4s12s12x4s28x", start + len(body), b"\4", b"mntrRGB XYZ ", b"acsp")
    return (header + white).ljust(128, b"\0") + table + body


def in_p3(srgb):
    values = srgb / 255
    linear = np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)
    linear = linear @ np.linalg.inv(P3_TO_SRGB).T
    encoded = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return (255 * encoded).round().astype(np.uint8)


def with_hot_pixels(values):
    values = values.copy()
    values[5, 7] = values[:, 20] = 65535
    return values


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_display_p3_is_converted_to_srgb(kind):
    encoded = saved(in_p3(LEAF), kind, icc_profile=display_p3(), lossless=True)
    assert np.abs(in_p3(LEAF).astype(int) - LEAF).max() > 15
    for source in (encoded, Image.open(io.BytesIO(encoded))):
        assert np.abs(read(source).astype(int) - LEAF).mean() < 0.5
    np.testing.assert_array_equal(read(encoded, migrations.FORMAT_1_DECODING), in_p3(LEAF))


def test_a_photo_that_was_read_once_is_not_turned_or_converted_again():
    encoded = saved(np.rot90(in_p3(LEAF)), "PNG", icc_profile=display_p3(), exif=tagged(6))
    tile = decode.read(encoded, lambda *_: 1).crop((0, 0, 40, 30))
    np.testing.assert_array_equal(read(tile), read(encoded)[:30, :40])


def test_a_damaged_profile_is_ignored():
    np.testing.assert_array_equal(read(saved(LEAF, "PNG", icc_profile=b"damaged")), LEAF)


@pytest.mark.parametrize(
    "write",
    [
        lambda rgba: rgba,
        Image.fromarray,
        lambda rgba: saved(rgba, "PNG"),
        lambda rgba: saved(rgba, "TIFF"),
        lambda rgba: saved(rgba, "WEBP", lossless=True, exact=True),
        lambda rgba: png(rgba * np.uint16(257)),
        lambda rgba: png(rgba * np.uint16([16, 16, 16, 257])),
        lambda rgba: tiff(rgba * np.uint16(257), extra=2),
    ],
)
def test_colours_under_transparent_pixels_do_not_show(write):
    alpha = np.tile(np.uint8([0, 128, 255]).repeat(32), (64, 1))
    expected = LEAF * (alpha[..., None] / 255)
    assert np.abs(read(write(np.dstack([LEAF, alpha]))) - expected).max() <= 1


def test_grey_alpha_and_a_transparent_colour_are_black_too():
    grey = np.uint8([[90, 200], [200, 90]]).repeat(4, 0).repeat(4, 1)
    expected = np.dstack([np.where(grey == 200, 0, grey)] * 3)
    alpha = np.uint8(255 * (grey != 200))
    for encoded in (
        saved(np.dstack([grey, alpha]), "PNG"),
        png(np.dstack([grey, alpha]) * np.uint16(257)),
        saved(grey, "PNG", transparency=200),
        saved(grey * np.uint16(257), "PNG", transparency=200 * 257),
        saved(Image.fromarray(grey).convert("P"), "PNG", transparency=200),
        saved(np.dstack([grey] * 3), "PNG", transparency=(200, 200, 200)),
    ):
        np.testing.assert_array_equal(read(encoded), expected)


@pytest.mark.parametrize("factor", [16, 257])
def test_the_range_is_decided_once_and_whatever_the_hot_pixels(tmp_path, factor):
    originals = [LEAF // 20, *(np.roll(LEAF, i, 0) for i in range(3))]  # The first is very dark.
    paths = [tmp_path / f"{i}.png" for i in range(len(originals))]
    for path, original in zip(paths, originals, strict=True):
        path.write_bytes(png(with_hot_pixels(original * np.uint16(factor))))
    for photo, original in zip(photos.scan_photos(paths), originals, strict=True):
        expected = with_hot_pixels(original.astype(int)).clip(0, 255)
        np.testing.assert_array_equal(photo.decoded(lambda *_: 1), expected)


def test_a_photo_that_exceeds_the_range_is_not_white():
    np.testing.assert_array_equal(read(png(LEAF * np.uint16(257)), DecodeOptions(bits=12)), LEAF)


@pytest.mark.parametrize("value", [4200, 65535])
def test_a_bright_patch_does_not_change_the_range(value):
    deep, expected = LEAF * np.uint16(16), LEAF.copy()
    deep[:15, :15], expected[:15, :15] = value, 255
    np.testing.assert_array_equal(read(png(deep), DecodeOptions(bits=12)), expected)


def test_the_cache_tells_readings_apart(tmp_path):
    (tmp_path / "a.png").write_bytes(png(LEAF * np.uint16(16)))
    (photo,) = photos.scan_photos([tmp_path / "a.png"])
    darker = dataclasses.replace(photo, reading=DecodeOptions(bits=16))
    assert cache.thumbnails([photo]).max() > 100 > 16 > cache.thumbnails([darker]).max()


def test_a_run_predicts_with_the_range_of_its_data(leaves, tmp_path, capsys):
    for path in leaves.glob("*/*.jpg"):
        (tmp_path / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        deep = png(read(path) * np.uint16(16))
        (tmp_path / "data" / path.parent.name / f"{path.stem}.png").write_bytes(deep)
    run_tiny(tmp_path / "data", tmp_path / "run", {"train.epochs": 1})
    assert "use 12 bits" in capsys.readouterr().out
    assert read_json(tmp_path / "run/config.json")["preprocessing"]["reading"]["bits"] == 12
    run = plantjax.load(tmp_path / "run")
    for original in (LEAF, LEAF // 20):
        hot = png(with_hot_pixels(original * np.uint16(16)))
        plain = with_hot_pixels(original.astype(int)).clip(0, 255).astype(np.uint8)
        ours, expected = run.predict([hot, plain])
        assert ours["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-6)


def test_a_run_of_the_first_format_reads_as_it_did():
    hot = with_hot_pixels(LEAF * np.uint16(16))
    pairs = [
        (png(hot), (hot >> 8).astype(np.uint8)),
        (saved(np.dstack([LEAF, 0 * LEAF[..., 0]]), "PNG"), LEAF),
        (saved(LEAF, "PNG", icc_profile=display_p3()), LEAF),
    ]
    run = plantjax.load(FORMAT_1 / "count")
    for pair in pairs:
        ours, expected = run.predict(pair)
        assert ours["estimate"] == expected["estimate"]


def test_a_raw_file_is_refused_by_name_or_content_however_it_is_given(finished, tmp_path):
    (tmp_path / "a.NEF").write_bytes(saved(LEAF, "TIFF"))
    with (tmp_path / "a.NEF").open("rb") as file:
        given = [
            file,
            decode.NamedBytes(saved(LEAF, "JPEG"), "a.dng"),
            saved(LEAF, "TIFF", tiffinfo={50706: b"\1\4\0\0"}),
        ]
        rows = plantjax.load(finished).predict(given)
    assert ["RAW file" in row.get("error", "") for row in rows] == [True] * 3


def test_a_skipped_file_costs_no_second_pass_at_the_next_start(leaves, tmp_path, monkeypatch):
    data = shutil.copytree(leaves, tmp_path / "data")
    (data / "rust/cut.jpg").write_bytes(saved(LEAF, "JPEG")[:1000])
    read_data(data, {"data.skip_unreadable": True})
    decoded, original = [], decode.read
    monkeypatch.setattr(decode, "read", lambda *given: decoded.append(1) or original(*given))
    assert list(read_data(data, {"data.skip_unreadable": True}).skipped) == ["rust/cut.jpg"]
    assert len(decoded) == 1
