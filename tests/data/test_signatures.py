import numpy as np
from PIL import Image

import copies
from plantjax.data.generated import rosettes
from plantjax.data.images import cache, photos
from plantjax.data.splits import signatures


def signatures_of(paths):
    return signatures.from_thumbnails(cache.thumbnails(photos.scan_photos(paths)))


def write_rosettes(folder, count):
    paths = [folder / f"{i}.png" for i in range(count)]
    for i, path in enumerate(paths):
        rosettes.draw(np.random.default_rng(i), rosettes.DIRECTORIES["A3"])[0].save(path)
    return paths


def test_a_signature_is_the_grey_thumbnail():
    thumbnails = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    found = signatures.from_thumbnails(thumbnails)
    assert found.dtype == np.uint8
    pillows = [np.asarray(Image.fromarray(own).convert("L")) for own in thumbnails]
    np.testing.assert_allclose(found.astype(int), pillows, atol=1)
    assert (
        signatures.from_thumbnails(np.full((1, 32, 32, 3), (200, 100, 50), np.uint8))[0, 0, 0]
        == 124
    )


def test_copies_of_known_photos_are_found_however_many_and_no_others(tmp_path):
    paths, rng = write_rosettes(tmp_path, 20), np.random.default_rng(0)
    sources = [*range(20), *[0] * 80, *[19] * 12]
    written = [tmp_path / f"copy{i}.jpg" for i in range(len(sources))]
    for i, (source, path) in enumerate(zip(sources, written, strict=True)):
        copies.write_copy(rng, paths[source], path, copies.KINDS[i % len(copies.KINDS)])
    known, new = signatures_of(paths[:10]), signatures_of(written)
    assert signatures.copies(known, new).tolist() == [source < 10 for source in sources]
    assert signatures.copies(known, known).all()
    assert not signatures.copies(known[:0], new).any()
    assert signatures.copies(known, new[:0]).shape == (0,)
