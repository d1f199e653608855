"""What the user types wins, and what has no effect is said to have none."""

import pytest
from support import read_csv, refusal, run_cli, run_tiny, tiny_arguments
from test_best_recipes import SOLVED

import plantjax
from plantjax.config import files, values


def test_typed_keys_win_over_those_that_would_override_them(tmp_path):
    segment, scab = files.load_config("segment"), files.load_config("apple_scab_resnet34")
    assert values.resolve(segment).train.least_steps == 200
    assert values.resolve(segment, {"train.epochs": 3}).train.least_steps == 0
    both = {"train.least_steps": 50, "train.epochs": 3}
    assert values.resolve(segment, both).train.least_steps == 50
    assert values.resolve(scab, {"data.test_fraction": 0.2}).data.test_per_class == 0

    segment.train.epochs = 3  # From Python, or in a config file that builds on another.
    assert values.resolve(segment).train.least_steps == 0
    (tmp_path / "mine.py").write_text(
        "import plantjax\n"
        "def get_config():\n"
        "    config = plantjax.load_config('segment')\n"
        "    config.train.epochs = 3\n"
        "    return config\n"
    )
    assert values.resolve(plantjax.load_config(tmp_path / "mine.py")).train.least_steps == 0


def test_an_override_with_no_effect_is_reported_and_has_none(leaves, finished, tmp_path, capsys):
    idle = {"optim.plateau_epochs": 1, "train.mask_loss": "dice", "train.watch": "accuracy"}
    run_tiny(leaves, tmp_path / "run", idle)
    said = [line.split()[2] for line in capsys.readouterr().out.splitlines() if "no effect" in line]
    assert said == list(idle)
    assert read_csv(tmp_path / "run/predictions.csv") == read_csv(finished / "predictions.csv")


@pytest.fixture
def solved(leaves, finished, tmp_path):
    settings = {"model.pretrained": finished, "train.epochs": 1, "data.test_views": "centre"}
    return tiny_arguments(leaves, tmp_path / "sweep", SOLVED | settings)


def test_a_sweep_over_a_key_with_no_effect_is_refused(solved, tmp_path, capsys):
    said = refusal(capsys, [*solved, "--sweep", "optim.learning_rate=0.1,0.01"])
    assert "optim.learning_rate would train the same model" in said
    assert "no gradient step" in said
    assert not (tmp_path / "sweep").exists()


def test_idle_seeds_run_once_and_repeated_settings_are_left_out(solved, tmp_path, capsys):
    sweeps = "--sweep", "data.image_size=32,16", "--sweep", "train.effort=1,1.1"
    run_cli(*solved, *sweeps, "--seeds", 3)
    said = capsys.readouterr().out
    assert (said.count("so it runs once"), said.count("It is left out")) == (2, 2)
    assert "one seed" not in said
    assert [row["finished"] for row in read_csv(tmp_path / "sweep/summary.csv")] == ["1", "1"]


def test_keys_that_lead_to_the_same_run_are_refused_too(leaves, tmp_path, capsys):
    sweeps = ["data.find_copies=true,false", "train.precision=auto,float32"]
    sweeps += ["optim.decay_epochs=0,6", "train.keep_best=1,2"]
    arguments = tiny_arguments(leaves, tmp_path, {"optim.decay_epochs": 0})
    assert "nothing to compare" in refusal(capsys, [*arguments, *(f"--sweep={s}" for s in sweeps)])
