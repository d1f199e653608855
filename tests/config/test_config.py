import dataclasses
import json
import subprocess
import sys

import pytest
from support import REPOSITORY, refusal, run_tiny

from plantjax.config import files, reference, values


@pytest.mark.parametrize("name", files.shipped())
def test_shipped_configs_resolve_by_bare_name(name):
    assert values.resolve(files.load_config(name)) != values.resolve({})


def test_the_plantvillage_recipe_is_the_published_one():
    config = values.resolve(files.load_config("plantvillage_resnet34"))
    assert (config.train.epochs, config.train.batch_size) == (120, 32)
    assert (config.optim.momentum, config.optim.nesterov, config.optim.weight_decay) == (0.9, 1, 0)
    assert config.data.image_size / config.data.view_fraction == 256
    assert config.data.test_views == "ten_crop"
    jitter = dict.fromkeys(("brightness", "contrast", "saturation"), 0.4)
    assert {name: value for name, value in config.augment.items() if value} == {
        "crop": 0.92,
        "horizontal_flip": 0.5,
        "lighting": 0.1,
    } | jitter


def test_overrides_take_their_keys_types():
    overrides = {"optim.learning_rate": "1e-3", "optim.nesterov": "False", "data.path": "2024"}
    config = values.resolve({"optim": {"momentum": 0}}, overrides)
    assert (config.optim.learning_rate, config.optim.nesterov) == (0.001, False)
    assert (config.data.path, repr(config.optim.momentum)) == ("2024", "0.0")


@pytest.mark.parametrize(
    ("typed", "items"),
    [
        ("", ()),
        ("a, b", ("a", "b")),
        ("['Pepper,_bell', 'b']", ("Pepper,_bell", "b")),
        (["a"], ("a",)),
    ],
)
def test_lists_are_read_as_typed_and_survive_json(typed, items):
    config = values.resolve({"model": {"hidden": 100, "freeze": 2}}, {"data.classes": typed})
    assert (config.data.classes, config.model.hidden, config.model.freeze) == (items, (100,), "2")
    assert values.restore(json.loads(json.dumps(dataclasses.asdict(config)))) == config


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config.train.epoch=3", "no config key train.epoch. Did you mean train.epochs?"),
        ("--config.train.epochs 2.5", "train.epochs takes a whole number, not '2.5'"),
        ("--config.train.keep_best=0", "use 1 or more"),
        ("--config.optim.learning_rate=nan", "out of range"),
        ("--config.optim.nesterov=maybe", "true or false"),
        ("--config.augment.crop=2", "use 0 to 0.99"),
        ("--config.model.name=resnet35", "Did you mean resnet"),
        ("--config.model.hidden=8,x", "model.hidden takes a whole number, not 'x'"),
        ("--config.model.freeze=true", "Choose from: none, 1, 2, 3, 4, backbone"),
        ("--config.train.select_by=f1", "Choose from: accuracy, macro_f1, loss"),
        ("--config.model.name=alexnet --config.model.hidden=9", "alexnet has a head of its own"),
        ("--config=demmo", "Did you mean demo?"),
    ],
)
def test_a_mistake_names_the_key_and_the_remedy(capsys, arguments, message):
    assert message in refusal(capsys, ["--config=demo", *arguments.split()])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "needs a function get_config()"),
        ("def get_config():\n    return 1 / 0", "line 2: ZeroDivisionError"),
        (
            "def get_config():\n    return {'optim': {'momentun': 0}}",
            "Did you mean optim.momentum?",
        ),
    ],
)
def test_a_broken_config_file_is_explained(tmp_path, capsys, source, message):
    (tmp_path / "c.py").write_text(source)
    assert message in refusal(capsys, ["--config", tmp_path / "c.py"])


def test_help_does_not_wait_for_jax():
    command = [sys.executable, "-X", "importtime", REPOSITORY / "launch.py", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--workdir" in done.stdout
    assert " jax\n" not in done.stderr


def test_the_config_reference_is_up_to_date():
    written = (REPOSITORY / "docs/config.md").read_text()
    assert written == reference.markdown(), "python -m plantjax.config.reference > docs/config.md"


def test_a_run_resolves_its_config_once(leaves, tmp_path, monkeypatch):
    built, restore = [], values.restore
    monkeypatch.setattr(values, "restore", lambda given: built.append(1) or restore(given))
    run_tiny(leaves, tmp_path)
    assert len(built) == 1
