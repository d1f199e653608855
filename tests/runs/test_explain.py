"""Activation maps: where they point, and the files that `explain` writes."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import contents, read_csv, refusal, run_tiny

import plantjax
from plantjax import cli
from plantjax.augment.preprocessing import VIEWS, Preprocessing
from plantjax.models.network import Network
from plantjax.models.staged import Grid, HeadDesign
from plantjax.runs.explain.activation_maps import ActivationMap

WIDTH, HEIGHT = 144, 96
MARKS = {"red": (220, 40, 30), "white": (240, 240, 240)}


def marked(rng, name, x, y):
    photo = Image.fromarray(rng.integers((20, 90, 20), (70, 150, 70), (HEIGHT, WIDTH, 3), np.uint8))
    if colour := MARKS.get(name):
        ImageDraw.Draw(photo).circle((x, y), 7, colour)
    return photo


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("marks"), np.random.default_rng(0)
    # Without an unmarked class, a model can learn one colour and take its absence for the other.
    for name in (*MARKS, "plain"):
        (root / name).mkdir()
        for i in range(80):
            place = rng.uniform(20, WIDTH - 20), rng.uniform(12, HEIGHT - 12)
            marked(rng, name, *place).save(root / name / f"{i}.png")
    return root


@pytest.mark.parametrize(
    "settings",
    [
        {"data.fit": "crop", "data.test_views": "ten_crop"},
        {"data.fit": "squash", "model.pooling": "flatten", "model.hidden": 16},
    ],
)
def test_a_map_peaks_on_an_off_centre_mark_in_a_wide_photo(marks, tmp_path, settings):
    plain = {"data.image_size": 96, "data.test_views": "centre", "augment.saturation": 0}
    run_tiny(marks, tmp_path, plain | {"train.epochs": 8, "optim.decay_epochs": 0} | settings)
    places = [("red", 104, 27), ("white", 41, 66), ("red", 45, 30), ("white", 72, 48)]
    photos = [marked(np.random.default_rng(1), *place) for place in places]
    for (name, x, y), row in zip(places, plantjax.load(tmp_path).explain(photos), strict=True):
        assert row["label"] == name
        assert np.hypot(row["peak_x"] * WIDTH - x, row["peak_y"] * HEIGHT - y) <= 7  # Its radius.
        assert row["picture"].size == (512, 341) == row["map"].shape[::-1]


def test_under_a_pooled_linear_head_grad_cam_is_the_class_activation_map():
    network = Network("small_cnn", outputs=3, image_size=48, dtype=jnp.float32)
    weights = jax.jit(network.init)(jax.random.key(0))
    features = np.random.default_rng(0).random((2, 3, 3, 64), np.float32)
    maps = network.grad_cam(weights, features, jnp.eye(3)[:2])
    expected = np.einsum("bhwc,cb->bhw", features, weights.params["head.kernel"][:, :2]) / 9
    np.testing.assert_allclose(maps, expected, atol=1e-6)


def test_grad_cam_weights_each_channel_by_its_mean_gradient():
    head = HeadDesign("flatten")
    network = Network("small_cnn", outputs=3, image_size=48, dtype=jnp.float32, head=head)
    weights = jax.jit(network.init)(jax.random.key(0))
    features = np.random.default_rng(0).random((1, 3, 3, 64), np.float32)
    channels = np.reshape(weights.params["head.kernel"][:, 0], (9, 64)).mean(axis=0)
    maps = network.grad_cam(weights, features, jnp.eye(3)[:1])
    np.testing.assert_allclose(maps, features @ channels, atol=1e-6)


@pytest.mark.parametrize("name", ["alexnet", "beans_cnn", "leaf_counter", "small_cnn", "xception"])
def test_a_models_grid_is_where_its_cells_look(name):
    """From the windows of the operations that lead to the last feature map."""
    network = Network(name, outputs=2, image_size=256, dtype=jnp.float32)
    program = jax.make_jaxpr(network.features)(network.shapes, network.input_spec())
    grids = {256: Grid(0.5, 1)}  # By a feature map's side.
    for equation in program.eqns:
        params = equation.params
        if equation.primitive.name == "conv_general_dilated":
            window, axis = equation.invars[1].aval.shape[0], 0
        elif equation.primitive.name == "reduce_window_max":
            window, axis = params["window_dimensions"][1], 1
        else:
            continue
        first, spacing = grids[equation.invars[0].aval.shape[1]]
        first += spacing * ((window - 1) / 2 - params["padding"][axis][0])
        side = equation.outvars[0].aval.shape[1]
        grids[side] = Grid(first, spacing * params["window_strides"][axis])
    assert grids[side] == network.grid


@pytest.mark.parametrize("view", range(10))
@pytest.mark.parametrize("fit", ["crop", "squash", "crop_or_pad"])
def test_a_views_map_lands_where_the_view_came_from(fit, view):
    preprocessing, photo = Preprocessing(40, 0.875, fit=fit), Image.new("RGB", (70, 50))
    ImageDraw.Draw(photo).rectangle((32, 16, 36, 20), "white")
    cells = np.zeros((len(VIEWS["ten_crop"]), 40, 40))
    cells[view] = preprocessing.views(photo, "ten_crop")[view, ..., 0]
    activations = ActivationMap(cells, "ten_crop", preprocessing, None)
    heat = activations.heat(np.array([50, 70]), (50, 70))
    assert np.argwhere(heat > 0.5).mean(axis=0) == pytest.approx([18, 34], abs=0.6)


def test_what_the_model_did_not_see_has_no_heat():
    activations = ActivationMap(np.ones((1, 1, 1)), "centre", Preprocessing(8, 1), None)
    heat = activations.heat(np.array([20, 40]), (20, 40))
    np.testing.assert_array_equal(heat, [[np.nan] * 10 + [1] * 20 + [np.nan] * 10] * 20)


def test_explain_draws_each_test_photo_with_its_truth_and_prediction(finished, tmp_path):
    assert cli.main(["explain", str(finished), "--split=test", f"--out={tmp_path}"]) == 0
    rows = read_csv(tmp_path / "explanations.csv")
    scored = [row for row in read_csv(finished / "predictions.csv") if row["split"] == "test"]
    for column in ("file", "truth", "label", "confidence"):
        assert [row[column] for row in rows] == [row[column] for row in scored]
    assert {tmp_path / row["picture"] for row in rows} == set(tmp_path.glob("*/*.map.jpg"))


def test_same_names_and_bad_photos_each_get_their_own_row(leaves, finished, tmp_path, capsys):
    photos, out = tmp_path / "photos", tmp_path / "out"
    for folder, size in (("rust", (300, 100)), ("unsorted", (1500, 3000))):
        (photos / folder).mkdir(parents=True)
        Image.new("RGB", size, "green").save(photos / folder / "a.jpg")
    (photos / "unsorted/b.jpg").write_text("not a photo")
    shutil.copy(leaves / "mildew/mildew_000.jpg", photos / "unsorted/c.jpg")
    for _ in range(2):
        assert cli.main(list(map(str, ["explain", finished, photos, "--out", out]))) == 0
    rows = read_csv(out / "explanations.csv")
    assert [row["truth"] for row in rows] == ["rust", "", "", "mildew"]
    assert [bool(row["error"]) for row in rows] == [False, False, True, False]
    for row, size in zip(rows, [(512, 171), (640, 1280)], strict=False):
        with Image.open(out / row["picture"]) as picture:
            assert picture.size == size

    before = contents(photos)
    assert "taken for your data" in refusal(
        capsys, ["explain", finished, photos, "--out", photos / "x"]
    )
    assert "taken for your data" in refusal(
        capsys, ["explain", finished, photos / "rust/a.jpg", "--out", leaves / "rust"]
    )
    # The folder that two have in common would put each picture beside its photo.
    both = photos / "rust", photos / "unsorted"
    assert "taken for your data" in refusal(capsys, ["explain", finished, *both, "--out", photos])
    assert contents(photos) == before
