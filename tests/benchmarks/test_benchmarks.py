"""The benchmark's bookkeeping. Nothing here is timed."""

import collections
import dataclasses
import math
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY, read_json

import bundle
import jobs
import main_job
import plantjax
import scaling
import subsets
import summary
import twin
from cases import MODES, Case, Mode, cpu, gpu
from plantjax.config import values
from plantjax.runs.folder import RunFolder


def test_subsets_repeat_the_photos_with_the_classes_in_turn(leaves, tmp_path):
    subsets.make(leaves, tmp_path, {"train": 200, "val": 4})
    links = list(tmp_path.glob("train/*/*"))
    assert set(collections.Counter(link.parent.name for link in links).values()) == {50}
    assert all(link.resolve().parent.name == link.parent.name for link in links)
    assert not {link.resolve() for link in links} & {v.resolve() for v in tmp_path.glob("val/*/*")}


def test_ratios_are_of_medians_and_leave_out_first_epochs():
    results = {
        "alexnet-32/cold/ours": {"epochs": [1, 90, 100, 140], "wall_seconds": 10},
        "alexnet-32/cold/peer": {"epochs": [1, 50], "wall_seconds": 30},
        "alexnet-32/step/peer": {"error": "no torch"},
    }
    text = summary.text(cpu("float32", "bfloat16"), results)
    assert "| | plantjax, float32 | PyTorch, bfloat16 | ratio |" in text
    assert "| whole epochs, images/s | 100.0 (90.0 to 140.0) | 50.0 | 2.00 |" in text
    assert "| whole command, cold, s | 10.0 | 30.0 | 3.00 |" in text
    assert summary.failures(results) == ["alexnet-32/step/peer: no torch"]


def test_the_gpus_first_jobs_give_the_headline(tmp_path):
    order = jobs.Jobs(gpu(80, "bfloat16"), tmp_path, tmp_path, "", math.inf, {}).in_order()
    headline = [
        f"{case}/{job}/{side}"
        for job in ("cold", "step")
        for case in ("alexnet-32", "resnet34-256")
        for side in ("ours", "peer")
    ]
    tuning = ["pipeline/peer", "alexnet-32/workers"]
    assert list(order)[:11] == ["checks/correctness", *tuning, *headline]


def test_a_small_card_gets_smaller_cases_in_its_own_precision(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '15360, 7.5'")  # A T4.
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    mode = MODES["gpu"]()
    assert list(mode.cases)[:3] == ["alexnet-32", "resnet34-64", "alexnet-128"]
    assert max(case.images for case in mode.cases.values()) == 13_500
    assert mode.overrides["train.precision"] == mode.peer_precision == "float16"


def test_the_bundle_provides_every_required_package_but_those_of_tfds():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    required = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    tfds = {"tensorflow-datasets", "beautifulsoup4", "importlib-resources"}
    assert required - {*bundle.INSTALLED, *bundle.WHEELS} == tfds


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_a_bundle_installs_its_wheels_and_runs_a_job_on_its_photos(leaves, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "lacking-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sitecustomize.py", "print('The wheel is installed.')")
        wheel.writestr("lacking-1.dist-info/METADATA", "Name: lacking\nVersion: 1\n")
        wheel.writestr("lacking-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr("lacking-1.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr(bundle, "SIZES", {"train": 16, "val": 8, "test": 4})
    folder, results = tmp_path / "bundle", tmp_path / "results.json"
    options = f"--data={leaves}", f"--out={folder}", "--wheels=lacking"
    monkeypatch.setattr(sys, "argv", ["bundle.py", *options])
    bundle.main()
    command = "bash", folder / "run.sh", results, "--mode=rehearsal", "--only=pipeline/ours"
    output = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    assert "The wheel is installed." in output
    assert min(read_json(results)["jobs"]["pipeline/ours"]["rates"]) > 0


def test_collective_bytes_are_read_from_the_program():
    program = "%a = (f32[3,4]{1,0}, bf16[5]{0}) all-reduce(%x, %y)\n%b = f32[] all-reduce(%z)"
    assert scaling.all_reduces(program) == [58, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_our_side_of_a_job_runs(leaves, tmp_path):
    cases = {"demo-8": Case("demo", 8, 16)}
    mode = Mode("cpu", cases, {}, "float32", 8, None, 0.01, 8, on_gpu_path=False, minutes=1)
    job = jobs.Jobs(mode, leaves, tmp_path, sys.executable, math.inf, {}).in_order()
    result = job["demo-8/step/ours"]()
    assert result["parameters"] == 60_948
    assert len(result["rates"]) == 5


def peer_run(*epochs):
    """From each epoch's labels for the val and test photos, which are all of class a."""
    files = {split: [f"{split}/a/{i}.jpg" for i in range(3)] for split in main_job.SPLITS}
    answers = [
        {"train_loss": 1}
        | {
            split: {"labels": list(labels), "losses": [1] * 3}
            for split, labels in zip(main_job.SPLITS, epoch, strict=True)
        }
        for epoch in epochs
    ]
    return {"files": files, "epochs": answers, "precision": "float32"}


def test_the_peers_best_epoch_and_scores_leave_out_the_same_leaks():
    run = peer_run(("aab", "bbb"), ("bba", "aab"))
    assert main_job.score_peer(run, ())["test %, best epoch"] == 0
    row = main_job.score_peer(run, {"val/a/0.jpg", "val/a/1.jpg", "test/a/0.jpg"})
    assert [row[f"validation %, epoch {epoch}"] for epoch in (1, 2)] == [0, 100]
    assert row["test %, best epoch"] == 50
    assert row["test % as given, best epoch"] == pytest.approx(200 / 3)


def test_the_main_jobs_summary_gives_spreads_and_refuses_other_photos(finished):
    peer = [peer_run(*[(labels, labels)] * 3) for labels in ("aaa", "abb")]
    assert "| test %, best epoch | 66.7 ± 47.1 (100.0, 33.3) |" in main_job.summary([], peer)
    ours = main_job.read_ours(finished)
    row, result = main_job.score_ours(ours), ours["result"]
    assert row["validation %, best epoch"] == pytest.approx(100 * result["val"]["accuracy"])
    with pytest.raises(ValueError, match="plantjax scored 12 val photos, and the peer 3"):
        main_job.summary([ours], peer)


def test_only_a_split_with_an_as_given_score_has_left_its_leaks_out(tmp_path):
    (tmp_path / "result.json").write_text('{"val": {}, "val_as_given": {}, "test": {}}')
    (tmp_path / "metrics.jsonl").touch()
    (tmp_path / "split.csv").write_text("file,split,leak\na,val,group\nb,val,\nc,test,copy\n")
    assert main_job.read_ours(tmp_path)["left_out"] == ["a"]


def test_the_twin_gets_a_runs_own_split_without_its_leaks(leaves, finished, tmp_path):
    samples = RunFolder(finished).read_split()
    leak = next(sample for sample in samples if sample.split == "test")
    samples[samples.index(leak)] = dataclasses.replace(leak, leak="copy")
    twin.lay_split(samples, "classify", leaves, tmp_path)
    laid = {(*p.relative_to(tmp_path).parts[:2], p.readlink()) for p in tmp_path.glob("*/*/*")}
    assert laid == {(s.split, s.target, leaves / s.file) for s in samples if not s.leak}
    assert len(laid) == 75


def test_the_twin_numbers_classes_alike_where_a_split_lacks_one(leaves, finished, tmp_path):
    samples = RunFolder(finished).read_split()
    kept = [s for s in samples if s.split == "train" or s.target != "healthy"]
    twin.lay_split(kept, "classify", leaves, tmp_path)
    for split in ("train", "val", "test"):
        assert {p.name for p in (tmp_path / split).iterdir()} == {s.target for s in samples}


@pytest.mark.parametrize(
    ("recipe", "lacking"),
    [
        ("plantvillage_alexnet", {"optim.weight_decay": 0.1, "augment.mixup": 0.2}),
        ("plantvillage_resnet34", {"train.ema_decay": 0.9, "data.test_views": "flips"}),
        ("beans_cnn", {"optim.schedule": "cosine", "optim.momentum": 0.5, "model.dropout": 0.1}),
        ("cvppp_segnet", {"model.pretrained": "imagenet", "model.freeze": "backbone"}),
        ("cvppp_segnet", {"model.name": "unet_resnet18"}),
        ("cvppp_unet", {"model.depth": 3, "augment.rotation": 10, "train.mask_loss": "both"}),
    ],
)
def test_the_twin_names_the_settings_that_it_cannot_follow(recipe, lacking):
    config = plantjax.load_config(recipe)
    assert twin.unfollowed(values.resolve(config, {"train.epochs": 2})) == {}
    assert twin.unfollowed(values.resolve(config, lacking)) == lacking


def test_a_twins_folder_resumes_only_for_the_same_split(finished, tmp_path):
    other = shutil.copytree(finished, tmp_path / "other")
    split = other / "split.csv"
    split.write_bytes(split.read_bytes().replace(b",val,", b",test,", 1))
    runs = [RunFolder(run) for run in (finished, other, finished)]
    assert [twin.claim(tmp_path / "twin", run) for run in runs] == [True, False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_a_benchmark_that_is_terminated_ends_its_job(tmp_path):
    job = "import os, time; print(os.getpid(), flush=True); time.sleep(60)"
    script = "import process as p, sys; p.measure(sys.argv[1:], {}, p.Path('log'), 1e99)"
    command, log = [sys.executable, "-c", script, sys.executable, "-c", job], tmp_path / "log"
    env = os.environ | {"PYTHONPATH": str(REPOSITORY / "benchmarks")}
    with subprocess.Popen(command, cwd=tmp_path, env=env) as benchmark:
        while benchmark.poll() is None and not (log.exists() and log.read_text()):
            time.sleep(0.01)
        benchmark.terminate()
    assert not Path("/proc", log.read_text().strip()).exists()
