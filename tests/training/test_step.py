"""The fast path: one compilation, no pixels on the move, and the same batches by every route."""

import dataclasses
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import make_trainer, read_epochs, read_json, run_tiny

from plantjax import cli
from plantjax.augment import Augmenter
from plantjax.core import hardware
from plantjax.core.devices import Devices
from plantjax.training.feed import gather
from plantjax.training.step import State, Steps

FOUR = {"train.devices": 4}


def training_inputs(leaves, overrides):
    trainer = make_trainer(leaves, overrides)
    feed, inputs = trainer.train_feed, jax.jit(trainer.steps.inputs)
    with feed.batches(range(5, 9)) as batches:  # Across the end of an epoch.
        return [
            jax.device_get(inputs(feed.resident, batch, trainer.hyperparameters.seed, step))
            for step, batch in enumerate(batches, 5)
        ]


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("placement", ["resident", "streamed"])
def test_a_seed_gives_the_same_batches_by_every_route(leaves, placement, devices):
    route = {"data.augment_on": "device", "data.placement": placement, "train.devices": devices}
    on_host = training_inputs(leaves, {"data.augment_on": "host"})
    for ours, theirs in zip(training_inputs(leaves, route), on_host, strict=True):
        np.testing.assert_array_equal(ours["targets"], theirs["targets"])
        np.testing.assert_allclose(ours["inputs"], theirs["inputs"], atol=1e-4)


def test_another_seed_gives_other_batches(leaves):
    first, second = (training_inputs(leaves, {"seed": seed})[0]["inputs"] for seed in (0, 1))
    assert np.abs(first - second).mean() > 0.1


def test_the_step_compiles_once_and_resident_pixels_never_cross_again(
    leaves, tmp_path, monkeypatch
):
    traces, sent = [], []
    train, shard, replicate = Steps.train, Devices.shard, Devices.replicate

    def counted(*args):
        traces.append(args)
        return train(*args)

    def watched(send):
        def spy(devices, tree):
            is_scoring = (tmp_path / "run/checkpoints/latest-0000000021").exists()
            if not is_scoring and not isinstance(tree, State):
                sent.extend(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))
            return send(devices, tree)

        return spy

    monkeypatch.setattr(Steps, "train", counted)
    monkeypatch.setattr(Devices, "shard", watched(shard))
    monkeypatch.setattr(Devices, "replicate", watched(replicate))
    run_tiny(leaves, tmp_path / "run", FOUR | {"data.placement": "resident"})
    assert len(traces) == 1
    one_image = 32 * 32 * 3
    assert len([size for size in sent if size >= one_image]) == 2  # The train and val arrays.
    assert len(sent) > 21


def test_the_reports_examples_reuse_the_hosts_augmentation(leaves, tmp_path, monkeypatch):
    traces, augment = [], Augmenter.__call__

    def counted(*args):
        traces.append(args)
        return augment(*args)

    monkeypatch.setattr(Augmenter, "__call__", counted)
    run_tiny(leaves, tmp_path)
    assert len(traces) == 1


def test_a_resident_step_needs_no_transfer_but_its_rows(leaves):
    trainer = make_trainer(leaves, FOUR, hardware.GPU)
    state, batches = trainer.compile(None), [trainer.train_feed.load(step) for step in range(3)]
    assert {(x.shape, x.dtype.name) for x in jax.tree.leaves(batches)} == {((8,), "int32")}
    with jax.transfer_guard("disallow_explicit"):
        for step, batch in enumerate(batches):
            previous, (state, _) = state, trainer.train(state, batch, step)
    assert int(state.step) == 3
    assert all(param.is_deleted() for param in previous.weights.params.values())  # Donated.


def test_seed_rate_and_decay_are_not_compiled_in(leaves):
    changed = {"seed": 7, "optim.learning_rate": 0.3, "optim.weight_decay": 0}
    first, second = (make_trainer(leaves, o, hardware.GPU).trace_train() for o in ({}, changed))
    assert first.lower().as_text() == second.lower().as_text()


@pytest.mark.parametrize("model", ["alexnet", "resnet18"])
def test_the_step_lowers_for_cuda_with_bfloat16_convolutions(leaves, model):
    trainer = make_trainer(
        leaves, FOUR | {"model.name": model, "data.image_size": 64}, hardware.GPU
    )
    traced = trainer.trace_train()
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    signatures = re.findall(r"stablehlo\.convolution.* : (\(.*)", program)
    assert len(signatures) >= 14
    assert all(signature.count("xbf16>") == 3 for signature in signatures)
    assert "bfloat16" not in {leaf.dtype.name for leaf in jax.tree.leaves(traced.out_info)}
    assert len(program) < 2_000_000  # The photos are an argument, not a constant.


@pytest.mark.parametrize("placement", ["resident", "streamed"])
def test_only_gradients_and_statistics_move_between_devices(leaves, placement):
    trainer = make_trainer(leaves, FOUR | {"data.placement": placement}, hardware.GPU)
    weight_sizes = {leaf.size for leaf in jax.tree.leaves(trainer.template)}
    for traced in (trainer.trace_train(), trainer.trace_validate()):
        program = traced.lower().compile().as_text()
        assert not re.search("all-gather|all-to-all|collective-permute|reduce-scatter", program)
        results = " ".join(re.findall(r"= (.*) all-reduce(?:-start)?\(", program))
        shapes = re.findall(r"\w+\[([\d,]*)\]", results)
        assert shapes
        assert {math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes} <= weight_sizes


def test_rows_past_the_range_of_int32_are_gathered_right():
    images = np.zeros((11_000, 256, 256, 3), np.uint8)
    assert images.size > 2**31
    images[-1] = 7
    resident = Devices(jax.devices()[:1]).replicate({"images": images})
    batch = jax.jit(gather)(resident, {"rows": jnp.int32([10_999, 10_998])})
    assert np.asarray(batch["images"]).mean(axis=(1, 2, 3)).tolist() == [7, 0]


def test_the_demo_learns_with_the_gpus_choices_on_four_devices(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "start", lambda: hardware.GPU)
    keys = "--config.train.devices=4", "--config.data.image_size=32"
    assert cli.main(["--config=demo", *keys, f"--workdir={tmp_path}"]) == 0
    result = read_json(tmp_path / "result.json")
    used = {"count": 4, "precision": "bfloat16", "augment_on": "device", "resident": True}
    assert result["devices"] == {"kind": "cpu"} | used
    assert result["test"]["accuracy"] >= 0.9
    assert read_epochs(tmp_path)[-1]["train"]["loss"] < 0.2


def test_data_that_does_not_fit_is_streamed(leaves):
    small = dataclasses.replace(hardware.GPU, resident_bytes=100_000)
    plan = make_trainer(leaves, platform=small).plan
    assert (plan.resident, plan.augment_on) == (False, "device")
