"""What `import plantjax` offers."""

import dataclasses
import io
import itertools
import subprocess
import sys

import jax.numpy as jnp
import nbclient
import nbformat
import numpy as np
import onnxruntime
import pytest
from jupyter_client import KernelManager
from PIL import Image
from support import FORMAT_1, code_in_docs, read_json, refusal, tiny_arguments

import plantjax
from plantjax import cli
from plantjax.augment import AUGMENTATIONS
from plantjax.config import values
from plantjax.models import MODELS
from plantjax.runs.restored_model import RestoredModel


@pytest.fixture
def registries():
    """Takes out again what a config file registers. Calling it does so at once."""
    before = [(registry, dict(registry)) for registry in (MODELS, AUGMENTATIONS)]

    def reset():
        for registry, entries in before:
            registry.clear()
            registry.update(entries)

    yield reset
    reset()


def test_importing_is_quiet_and_starts_nothing():
    code = (
        "import sys, plantjax; assert 'jax' not in sys.modules; plantjax.train, plantjax.load\n"
        "from jax._src import xla_bridge; assert not xla_bridge.backends_are_initialized()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_docs_example_runs_twice_in_a_notebook(leaves, tmp_path):
    small = f'config.train.epochs = 1; config.data.path = "{leaves}"'
    code = code_in_docs("python.md").replace("config.train.epochs = 4", small)
    cells = [nbformat.v4.new_code_cell(code.replace("short", name)) for name in ("one", "two")]
    book = nbformat.v4.new_notebook(cells=cells)
    kernel = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    kernel.client_class = "jupyter_client.asynchronous.AsyncKernelClient"
    client = nbclient.NotebookClient(book, kernel, resources={"metadata": {"path": tmp_path}})
    client.execute(cleanup_kc=True)
    for cell in book.cells:
        assert "image/png" in cell.outputs[-1].data
        assert not [output.text for output in cell.outputs if output.get("name") == "stderr"]
    first, second = (read_json(tmp_path / f"runs/{name}/result.json") for name in ("one", "two"))
    assert first["test"] == second["test"]


def test_the_docs_own_model_trains_needs_its_config_and_exports(
    leaves, tmp_path, capsys, registries
):
    mine, run, example = tmp_path / "mine.py", tmp_path / "run", code_in_docs("extending.md")
    mine.write_text(example)
    arguments = tiny_arguments(leaves, run, {"data.test_views": "centre", "data.fit": "squash"})
    assert cli.main(["--config", str(mine), *arguments[2:]]) == 0
    assert read_json(run / "config.json")["config"]["augment"]["noise"] == 0.05

    registries()
    assert "pass the config file that defines it" in refusal(capsys, ["evaluate", run])
    trained = plantjax.load(run, mine)
    assert trained.evaluate() == pytest.approx(read_json(run / "result.json")["test"])

    trained.export(tmp_path / "m.onnx")
    image = np.asarray(Image.open(FORMAT_1 / "photos/leaf.png").resize((32, 32)))
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    expected = list(trained.predict(image)[0]["probabilities"].values())
    assert session.run(None, {"images": image[None]})[0][0] == pytest.approx(expected, abs=1e-5)

    mine.write_text(example.replace("nnx.relu", "nnx.tanh"))  # The weights still fit.
    assert "computes something else" in refusal(capsys, ["evaluate", run, "--config", mine])


def test_one_configs_augmentation_is_no_part_of_anothers_run(tmp_path, registries):
    plain = values.resolve(plantjax.load_config("demo"))
    (tmp_path / "mine.py").write_text(code_in_docs("extending.md"))
    plantjax.load_config(tmp_path / "mine.py")
    stored = values.resolve(plantjax.load_config("demo"))
    registries()
    assert values.restore(dataclasses.asdict(stored)) == plain


def test_every_kind_of_photo_is_answered_alike():
    path, run = FORMAT_1 / "photos/rosette.png", plantjax.load(FORMAT_1 / "count")
    pixels = np.asarray(Image.open(path))
    forms = [path, path.read_bytes(), Image.open(io.BytesIO(path.read_bytes())), pixels]
    rows = run.predict([*forms, jnp.asarray(pixels), np.asfortranarray(pixels)])
    rows += run.predict(jnp.asarray(pixels)) + run.predict(io.BytesIO(path.read_bytes()))
    unread = run.predict([Image.open(io.BytesIO(path.read_bytes()))] * 60)
    assert {row.get("count") for row in unread} == {rows[0]["count"]}
    assert len({(row["estimate"], row["mask"].tobytes()) for row in rows}) == 1
    assert "not a NoneType" in run.predict([None])[0]["error"]


def test_many_photos_stream_in_order_through_one_program(monkeypatch):
    traced, outputs = [], RestoredModel.outputs
    monkeypatch.setattr(
        RestoredModel, "outputs", lambda *a, **k: traced.append(1) or outputs(*a, **k)
    )
    run = plantjax.load(FORMAT_1 / "classify")
    three = [*sorted(FORMAT_1.glob("photos/*")), b"not a photo"]
    rows = run.predict(three * 45)
    assert len(traced) == 1
    assert [row.get("confidence") for row in rows] == pytest.approx(
        [row.get("confidence") for row in rows[:3]] * 45, abs=2e-6
    )
    assert rows[0]["confidence"] != rows[1]["confidence"]
    assert "error" in rows[2]


def test_an_endless_camera_that_reuses_its_array_is_answered_frame_by_frame():
    frames = [np.asarray(Image.open(p).resize((64, 64))) for p in FORMAT_1.glob("photos/*")]
    run, buffer = plantjax.load(FORMAT_1 / "classify"), frames[0].copy()

    def camera():
        for frame in itertools.cycle(frames):
            buffer[:] = frame
            yield buffer

    found = [row["confidence"] for row in itertools.islice(run.stream(camera()), 50)]
    expected = [row["confidence"] for row in run.predict(frames)]
    assert found == pytest.approx(expected * 25, abs=2e-6)


def test_a_users_model_never_stands_in_for_a_shipped_one(monkeypatch):
    monkeypatch.setitem(MODELS, "leafnet", type("Mine", (MODELS["leafnet"],), {}))
    with pytest.raises(plantjax.UserError, match="Give yours another name"):
        plantjax.load(FORMAT_1 / "classify")
