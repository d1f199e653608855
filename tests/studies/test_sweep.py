import os
import re
import shutil
import statistics

import pytest
from support import (
    SEGMENTER,
    TINY,
    contents,
    make_trainer,
    read_csv,
    read_data,
    read_json,
    refusal,
    run_cli,
    run_tiny,
)

from plantjax import UserError, cli
from plantjax.studies import grid

CONFIG = """
import os

import plantjax
from plantjax.training import loop

fit = loop.fit


def unreliable(trainer, *arguments):
    config = trainer.plan.config
    if config.optim.weight_decay == 0.5 and "MENDED" not in os.environ:
        os._exit(7) if config.seed else 1 / 0
    fit(trainer, *arguments)


if os.getpid() != {pid}:
    loop.fit = unreliable


def get_config():
    return plantjax.load_config("demo")


def get_sweeps():
    return {{
        "named": {{
            "<i>=frozen|": {{"optim.learning_rate": 0}},
            "wild": {{"optim.learning_rate": 1e9}},
            "broken": {{"optim.weight_decay": 0.5}},
        }},
        "listed": [{{"augment.crop": 0, "model.hidden": (8, 4)}}, {{}}],
    }}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "study.py").write_text(CONFIG.format(pid=os.getpid()))
    return tmp_path / "study.py"


def command(data, workdir, *options, config="demo", **overrides):
    settings = TINY | {"data.path": data, "train.devices": 0} | overrides
    keys = (f"--config.{key}={value}" for key, value in settings.items())
    return list(map(str, ["--config", config, "--workdir", workdir, *keys, *options]))


def names(*sweeps, config="demo", **options):
    return [s.name for s in grid.settings(grid.Request(str(config), {}, sweeps, **options))]


def test_values_part_at_commas_outside_brackets_and_quotes():
    found = grid.split_values("(8,4), [],'a,b',,leaf's,p(\\d{1,2})")
    assert found == ["(8,4)", "[]", "a,b", "", "leaf's", "p(\\d{1,2})"]


def test_a_grid_starts_with_its_baseline(config):
    rates, hidden = "optim.learning_rate=0.1,5e-2,0.10", "model.hidden=(),(8,4)"
    assert names(rates, hidden) == [
        "optim.learning_rate=0.05 model.hidden=[]",
        "optim.learning_rate=0.1 model.hidden=[]",
        "optim.learning_rate=0.1 model.hidden=[8,4]",
        "optim.learning_rate=0.05 model.hidden=[8,4]",
    ]
    assert names("augment.crop=0") == ["unchanged", "augment.crop=0"]
    assert names("augment.crop=0,0.1", baseline=["augment.crop=.10"]) == [
        "augment.crop=0.1",
        "augment.crop=0",
    ]
    assert names("listed", config=config) == ["unchanged", "augment.crop=0 model.hidden=[8,4]"]
    assert names("named", config=config, baseline=["wild"]) == ["wild", "<i>=frozen|", "broken"]
    (setting,) = grid.settings(grid.Request("demo", {}, ["seed=4,9"], folds=2))
    assert [(t.config.seed, t.config.data.fold) for t in setting.trials] == [
        (4, 0),
        (4, 1),
        (9, 0),
        (9, 1),
    ]


@pytest.mark.parametrize(
    ("sweeps", "options", "message"),
    [
        (["optim.lerning_rate=1,2"], {}, "Did you mean optim.learning_rate"),
        (["train.epochs=1,two"], {}, "takes a whole number"),
        (["model.hidden=(1,2"], {}, "not closed"),
        (["nmed"], {}, "Did you mean named"),
        (["named", "optim.learning_rate=1,2"], {}, "both set optim.learning_rate"),
        (["seed=1,2"], {"seeds": 2}, "seeds once"),
        (["task=classify,count"], {}, "one task"),
        (["named"], {"baseline": ["wld"]}, "Did you mean wild"),
        ([], {"seeds": 10**9}, "can have 10,000"),
    ],
)
def test_mistakes_in_a_grid_are_named(config, sweeps, options, message):
    with pytest.raises(UserError, match=message):
        names(*sweeps, config=config, **options)


def test_every_trial_is_checked_before_the_first_starts(leaves, tmp_path, capsys):
    said = refusal(capsys, command(leaves, tmp_path / "s", "--sweep", "model.name=small_cnn,unet"))
    assert "output per pixel" in said
    assert "model.name=unet" in said
    assert not (tmp_path / "s").exists()
    (tmp_path / "notes.txt").touch()
    assert "other than a sweep" in refusal(capsys, command(leaves, tmp_path, "--seeds", 2))


def test_a_sweep_outlives_its_trials_and_reruns_only_the_failed(
    leaves, finished, config, tmp_path, capsys, monkeypatch
):
    folder = tmp_path / "sweep"
    arguments = command(leaves, folder, "--sweep", "named", "--seeds", 2, config=config)
    assert cli.main(arguments) == 1
    said = capsys.readouterr().out
    assert "ZeroDivisionError" in said
    assert "ended with status 7" in said
    rows = {row["setting"]: row for row in read_csv(folder / "summary.csv")}
    counts = {name: row["finished"] + row["diverged"] + row["failed"] for name, row in rows.items()}
    assert counts == {"unchanged": "200", "<i>=frozen|": "200", "wild": "020", "broken": "002"}
    assert rows["wild"]["optim.learning_rate"] == "1000000000.0"
    results = [read_json(folder / f"unchanged/seed{seed}/result.json") for seed in (0, 1)]
    assert results[0]["val"] == pytest.approx(read_json(finished / "result.json")["val"], abs=1e-5)
    accuracies = [result["val"]["accuracy"] for result in results]
    assert float(rows["unchanged"]["val_accuracy"]) == pytest.approx(
        statistics.mean(accuracies), abs=1e-6
    )
    assert float(rows["unchanged"]["val_accuracy_std"]) == pytest.approx(
        statistics.stdev(accuracies), abs=1e-6
    )
    assert "| \\<i\\>=frozen\\| |" in (folder / "summary.md").read_text()
    assert "<i>" not in (folder / "summary.html").read_text()

    before = contents(folder / "unchanged")
    monkeypatch.setenv("MENDED", "1")
    run_cli(*arguments)
    assert re.findall(r"\] (\w+), seed (\d)", capsys.readouterr().out) == [
        ("broken", "0"),
        ("broken", "1"),
    ]
    assert contents(folder / "unchanged") == before
    rows = read_csv(folder / "summary.csv")
    scores = [float(row["val_accuracy"]) for row in rows[:3]]
    assert scores == sorted(scores, reverse=True)
    assert {row["setting"] for row in rows if row["test_accuracy"]} == {
        "unchanged",
        rows[0]["setting"],
    }

    run_cli("compare", shutil.move(folder, tmp_path / "moved"), "--out", tmp_path / "again")
    assert read_csv(tmp_path / "again/summary.csv") == rows


def test_seed_rate_and_decay_share_their_programs_and_shards_share_the_work(
    leaves, tmp_path, empty_cache, capsys, monkeypatch
):
    sweeps = "--sweep", "optim.learning_rate=0.005,0.01", "--sweep", "optim.weight_decay=0.001,0"
    brief = {"train.epochs": 1, "data.test_views": "centre"}
    arguments = command(leaves, tmp_path / "s", *sweeps, "--seeds", 2, **brief)
    monkeypatch.setenv("PLANTJAX_CPU_FLAGS", "avx2 avx512f")  # The same kernels as further down.
    run_cli(*arguments, "--shard", "0/8")
    assert "7 trials are unfinished" in capsys.readouterr().out
    assert not any(row["test_accuracy"] for row in read_csv(tmp_path / "s/summary.csv"))

    def stored():
        steps = (
            p
            for p in (empty_cache / "compiled").iterdir()
            if re.match("jit_(train|validate)-", p.name)
        )
        return {*steps, *(empty_cache / "decoded").iterdir()}

    first = stored()
    assert any(path.name.startswith("jit_train") for path in first)
    run_cli(*arguments, "--shard", "1/2")
    assert "3 trials are unfinished" in capsys.readouterr().out
    # This node would choose bfloat16, but its trials must match those that have run.
    monkeypatch.setenv("PLANTJAX_CPU_FLAGS", "avx2 avx512f avx512_bf16")
    run_cli(*arguments, "--shard", "2/2")
    manifests = map(read_json, tmp_path.glob("s/*/*/config.json"))
    assert {manifest["devices"]["precision"] for manifest in manifests} == {"float32"}
    assert [row["finished"] for row in read_csv(tmp_path / "s/summary.csv")] == ["2"] * 4
    assert stored() == first
    assert len({path.read_bytes() for path in tmp_path.glob("s/*/*/split.csv")}) == 1


def test_folds_on_two_devices_score_each_training_photo_once(
    leaves, finished, tmp_path, empty_cache, capsys, monkeypatch
):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    run_cli(*command(leaves, tmp_path / "s", "--folds", 3))
    assert "2 trials at a time, each on 1 of 2 devices" in capsys.readouterr().out
    plain = {row["file"]: row["split"] for row in read_csv(finished / "split.csv")}
    scored = []
    for run in tmp_path.glob("s/unchanged/*of3"):
        own = {row["file"]: row["split"] for row in read_csv(run / "split.csv")}
        assert {file: split.replace("fold", "train") for file, split in own.items()} == plain
        scored += [row for row in read_csv(run / "predictions.csv") if row["split"] == "fold"]
    assert sorted(row["file"] for row in scored) == sorted(f for f in plain if plain[f] == "train")
    (row,) = read_csv(tmp_path / "s/summary.csv")
    pooled = statistics.mean(row["truth"] == row["label"] for row in scored)
    assert float(row["val_accuracy"]) == pytest.approx(pooled, abs=1e-6)
    assert len(list(empty_cache.glob("decoded/*/rows.npy"))) == 3  # Thumbnails, train and val.


def test_a_fold_is_not_trained_on(leaves):
    overrides = {"data.folds": 3, "data.fold": 1}
    feed = make_trainer(leaves, overrides).train_feed
    seen = {int(row) for step in range(feed.order.steps) for row in feed.rows(step)["rows"]}
    data = read_data(leaves, TINY | overrides)
    assert {data.array_samples("train")[row] for row in seen} == set(data.samples_in("train"))


def test_compare_joins_seeds_and_pairs_them_with_the_first(leaves, finished, tmp_path, capsys):
    run_tiny(leaves, tmp_path / "again", {"seed": 1})
    run_tiny(leaves, tmp_path / "slow", {"optim.learning_rate": 0})
    run_cli("compare", finished, tmp_path / "slow", tmp_path / "again", "--out", tmp_path / "out")
    rows = {row["optim.learning_rate"]: row for row in read_csv(tmp_path / "out/summary.csv")}
    assert (rows["0.005"]["finished"], rows["0.005"]["verdict"]) == ("2", "baseline")
    own, base = (float(rows[rate]["val_accuracy"]) for rate in ("0.0", "0.005"))
    assert float(rows["0.0"]["difference"]) == pytest.approx(own - base, abs=1e-5)
    assert rows["0.0"]["verdict"] == "cannot be told from noise"  # On 12 photos.
    assert "two runs or more" in refusal(capsys, ["compare", finished])

    manifest = tmp_path / "slow/config.json"
    manifest.write_text(manifest.read_text().replace('"float32"', '"bfloat16"'))
    run_cli("compare", finished, tmp_path / "slow")
    assert "trained in bfloat16 and float32" in capsys.readouterr().out


def test_runs_on_other_photos_are_not_compared_silently(leaves, finished, tmp_path, capsys):
    shutil.copytree(leaves, tmp_path / "data")
    lost = next(row for row in read_csv(finished / "split.csv") if row["split"] == "val")
    (tmp_path / "data" / lost["file"]).unlink()
    run_tiny(tmp_path / "data", tmp_path / "other")
    capsys.readouterr()
    run_cli("compare", finished, tmp_path / "other")
    said = capsys.readouterr().out
    assert "not compared: other photos" in said
    assert "different validation photos" in said
    run_cli("compare", finished, tmp_path / "other", "--shared")
    assert "cannot be told from noise" in capsys.readouterr().out


def test_masks_are_compared_too_but_not_with_labels(
    rosettes, segmenter, finished, tmp_path, capsys
):
    run_tiny(rosettes, tmp_path / "idle", SEGMENTER | {"optim.learning_rate": 0})
    run_cli("compare", segmenter, tmp_path / "idle", "--out", tmp_path / "out")
    first, second = read_csv(tmp_path / "out/summary.csv")
    result = read_json(segmenter / "result.json")
    assert float(first["val_iou"]) == pytest.approx(result["val"]["iou"], abs=1e-5)
    ends = [float(first[f"test_iou_{end}"]) for end in ("low", "high")]
    assert ends == pytest.approx(result["intervals"]["test"]["iou"], abs=1e-5)
    assert second["verdict"] == "worse in this run, but one seed can be luck"
    assert "different tasks" in refusal(capsys, ["compare", segmenter, finished])
