"""Where the activation map of a head that pools every stage's moments points."""

import jax.numpy as jnp
import numpy as np
import pytest
import test_explain
from support import run_tiny
from test_explain import HEIGHT, MARKS, WIDTH, marked

import plantjax
from plantjax.models import stage_maps
from plantjax.models.staged import Grid

marks = test_explain.marks


def test_a_moments_heads_map_peaks_on_a_mark_anywhere_in_a_wide_photo(marks, tmp_path):
    plain = {"data.image_size": 96, "data.test_views": "centre", "augment.saturation": 0}
    settings = {"data.fit": "squash", "model.pooling": "moments", "optim.decay_epochs": 0}
    run_tiny(marks, tmp_path, plain | settings | {"train.epochs": 8})
    rng = np.random.default_rng(1)
    places = [(name, *rng.uniform((20, 12), (WIDTH - 20, HEIGHT - 12))) for name in [*MARKS] * 6]
    photos = [marked(rng, *place) for place in places]
    for (name, x, y), row in zip(places, plantjax.load(tmp_path).explain(photos), strict=True):
        assert row["label"] == name
        assert np.hypot(row["peak_x"] * WIDTH - x, row["peak_y"] * HEIGHT - y) <= 7  # Its radius.


@pytest.mark.parametrize(
    ("last", "side", "centre"),
    [
        (Grid(0.5, 32), 32, 64.5),  # Padded, strided convolutions centre cell 0 on pixel 0.
        (Grid(0.5, 32), 4, 64.5),
        (Grid(16, 32), 32, 66),  # Pools centre it on the pixels that they cover.
        (Grid(16, 32), 8, 72),
        (None, 8, 72),
    ],
)
def test_a_stages_cell_keeps_its_place_and_its_share(last, side, centre):
    own = jnp.zeros((1, side, side)).at[0, side // 2, side // 2].set(1)
    (cells,) = np.asarray(stage_maps.sum_on_grid([own], 128, last))
    assert cells.sum() == pytest.approx(1, abs=1e-5)
    for axis in (0, 1):
        assert cells.sum(axis) @ (8 * np.arange(16) + 4) == pytest.approx(centre, abs=0.01)


def test_the_last_cell_peaks_at_its_centre_and_not_nearer_the_edge():
    own = jnp.zeros((1, 4, 4)).at[0, 3, 3].set(1)  # Centred on pixel 96 of 128.
    diagonal = np.diagonal(stage_maps.sum_on_grid([own], 128, Grid(0.5, 32))[0])
    assert (np.diff(diagonal[12:]) < 0).all()
