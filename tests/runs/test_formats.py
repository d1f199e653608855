"""Run folders of format 1, which every later version must open and predict the same from.

They were trained on generated images, and are complete but for report.html. Never write them anew.
"""

import pickle
import shutil

import pytest
from PIL import Image
from support import FORMAT_1, contents, read_json, refusal, run_cli

import plantjax
from plantjax.config import files, values
from plantjax.core import storage
from plantjax.data import loading
from plantjax.runs import checkpoints, migrations
from plantjax.runs.folder import RunFolder
from plantjax.studies import outcomes, records
from plantjax.training import experiment

EXPECTED = read_json(FORMAT_1 / "expected.json")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_of_the_first_format_predicts_the_same(name):
    before, run = contents(FORMAT_1), plantjax.load(FORMAT_1 / name)
    for row, expected in zip(run.predict(FORMAT_1 / "photos"), EXPECTED[name], strict=True):
        for key, value in expected.items():
            assert row[key] == (value if key == "label" else pytest.approx(value, rel=1e-3))
    assert checkpoints.read_weights(checkpoints.latest(run.folder.checkpoints))
    assert contents(FORMAT_1) == before


@pytest.mark.parametrize("name", EXPECTED)
def test_its_scores_can_be_compared(name, tmp_path, capsys):
    run_cli("compare", FORMAT_1 / name, shutil.copytree(FORMAT_1 / name, tmp_path / "copy"))
    score = next(iter(read_json(FORMAT_1 / name / "result.json")["val"].values()))
    assert f"{score:.4f}" in capsys.readouterr().out


def test_it_is_no_repeat_of_a_run_of_today(finished, tmp_path, capsys):
    old = shutil.copytree(finished, tmp_path / "old")
    manifest = read_json(old / "config.json")
    manifest["config"]["seed"] += 1
    storage.write_json(old / "config.json", manifest)
    assert len(records.settings([finished, old])) == 1

    storage.write_json(old / "config.json", manifest | {"format_version": 1})
    assert len(records.settings([finished, old])) == 2
    run_cli("compare", finished, old)
    assert "from an earlier plantjax" in capsys.readouterr().out

    trials = [RunFolder(shutil.copytree(finished, tmp_path / "new")), RunFolder(old)]
    outcomes.write_listing(tmp_path, [outcomes.SettingRuns("mixed", trials, {})])
    assert "not repeats" in refusal(capsys, ["compare", tmp_path])


def test_using_a_run_executes_nothing_from_it(tmp_path, monkeypatch):
    run, mark = shutil.copytree(FORMAT_1 / "count", tmp_path / "run"), tmp_path / "ran"

    class Marking:
        def __reduce__(self):
            return mark.touch, ()

    for folder in (run, *run.glob("checkpoints/*")):
        for name in ("config.py", "__init__.py", "sitecustomize.py"):
            (folder / name).write_text(f"open({str(mark)!r}, 'w')")
        (folder / "weights.pkl").write_bytes(pickle.dumps(Marking()))
    manifest = read_json(run / "config.json")
    manifest["config"]["model"] |= dict.fromkeys(
        ("segmenter", "pretrained"), str(run / "config.py")
    )
    storage.write_json(run / "config.json", manifest)
    monkeypatch.chdir(run)
    assert plantjax.load(run).predict(FORMAT_1 / "photos")[0]["count"] == 12

    manifest["config"]["data"]["path"] = "tfds:huggingface:someone/with_code"
    storage.write_json(run / "config.json", manifest)
    with pytest.raises(plantjax.UserError, match="TFDS's own"):
        plantjax.load(run).evaluate()
    assert not mark.exists()


def test_an_unfinished_run_resumes_to_the_scores_that_the_first_release_gave(tmp_path, capsys):
    """Its data has alpha, leaks, a plant column and a photo with two labels, and its typed epochs
    were raised by train.least_steps: today a new run would treat each of those otherwise."""
    root = shutil.copytree(FORMAT_1 / "unfinished", tmp_path / "copy")
    split = (root / "run/split.csv").read_bytes()
    keys = f"--config.data.path={root / 'data'}", "--config.train.epochs=2"
    command = "--config", root / "config.py", *keys, "--workdir", root / "run"
    run_cli(*command)
    assert "Inferred" not in capsys.readouterr().out
    result = read_json(root / "run/result.json")
    released = migrations.result(read_json(root / "released_result.json"))
    assert (root / "run/split.csv").read_bytes() == split
    for key in ("epochs", "best_epoch", "validation_leaks", "images"):
        assert result[key] == released[key]
    for key in ("val", "val_as_given", "test", "test_as_given"):
        assert result[key] == pytest.approx(released[key], rel=1e-3)
    assert (result["epochs"], result["images"]["test"]) == (4, 12)

    shutil.copy(root / "released_result.json", root / "run/result.json")
    run_cli(*command)
    assert plantjax.load(root / "run").result["test"] == released["test"]


def test_its_muon_resumes_for_the_convolutions_alone(tmp_path, capsys):
    root = shutil.copytree(FORMAT_1 / "unfinished", tmp_path / "copy")
    keys = f"data.path={root / 'data'}", "train.epochs=2", "model.hidden=8", "optim.name=muon"
    overrides = (f"--config.{key}" for key in (*keys, "optim.muon_dense=true"))
    run_cli("--config", root / "config.py", *overrides, "--workdir", root / "muon_run")
    said = capsys.readouterr().out
    assert "optim.muon_dense has no effect" in said
    assert "Resuming at step 7" in said
    result = read_json(root / "muon_run/result.json")
    released = migrations.result(read_json(root / "muon_result.json"))
    for key in ("val", "test"):
        assert result[key] == pytest.approx(released[key], rel=1e-3)


def test_copies_of_its_training_photos_are_found_while_those_are_in_place(
    leaves, finished, tmp_path
):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "signatures.npz").unlink()
    storage.write_json(run / "config.json", read_json(run / "config.json") | {"format_version": 1})
    for path in leaves.glob("*/*.jpg"):
        (tmp_path / "again" / path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as photo:
            photo.save(tmp_path / "again" / path.parent.name / path.name, quality=70)
    assert len(plantjax.load(run).score(tmp_path / "again").samples) == 24


@pytest.mark.parametrize("trials", [("--seeds", 2), ("--sweep", "seed=2,3")])
def test_its_sweep_takes_no_trials_that_would_not_compare(tmp_path, capsys, trials):
    root = FORMAT_1 / "unfinished"
    shutil.copytree(root / "run", tmp_path / "unchanged/seed0")
    storage.write_json(tmp_path / "sweep.json", {"settings": []})
    keys = f"--config.data.path={root / 'data'}", "--config.train.epochs=2"
    command = "--config", root / "config.py", *keys, "--workdir", tmp_path, *trials
    assert "another split or length" in refusal(capsys, command)


def test_a_sweep_may_be_given_its_segmenter_but_not_have_trained_it(rosettes, tmp_path, capsys):
    old = FORMAT_1 / "count/segmenter"
    shutil.copytree(old, tmp_path / "unchanged/seed0/segmenter")
    storage.write_json(tmp_path / "sweep.json", {"settings": []})
    command = "--config=demo_count", f"--config.data.path={rosettes}", f"--workdir={tmp_path}"
    command += "--seeds=1", "--shard=1/2"  # This shard has no trial to train.
    trained = *command, "--config.model.segmenter=demo_segment"
    assert "another split or length" in refusal(capsys, trained)
    run_cli(*command, f"--config.model.segmenter={old}")
    assert "1 trials of 1 settings" in capsys.readouterr().out


def test_it_keeps_its_decoding_if_stopped_before_its_split(tmp_path):
    root = shutil.copytree(FORMAT_1 / "unfinished", tmp_path / "copy")
    shutil.rmtree(root / "run/checkpoints")
    (root / "run/split.csv").unlink()
    keys = {"data.path": str(root / "data"), "train.epochs": 2}
    config, readings = values.resolve(files.load_config(root / "config.py"), keys), []

    def load(request, *arguments):
        readings.append(request.reading)
        return loading.load(request, *arguments)

    experiment.check(config, RunFolder(root / "run"), load)
    assert readings == [migrations.FORMAT_1_DECODING]
