"""plantjax's side of the measurements that its own command does not make.

python benchmarks/ours.py JOB SETTINGS.json RESULT.json
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import checks
import profiling
from bench import Bench, build
from gpu_kernels import GPU_KERNELS
from plantjax.core import allocator, hardware
from plantjax.models import kernels
from worker import Settings, rates, serve


def step(settings: Settings) -> dict[str, Any]:
    """The step alone, on an augmented batch that is already on the device; and its profile."""
    bench = Bench(build(settings), augmented=True)
    network, val = bench.trainer.plan.network, bench.trainer.val_feed
    found = bench.rates(settings["seconds"])
    validate = bench.trainer.trace_validate().lower().compile()
    arguments = bench.state.weights, val.resident, val.load(0)
    return {
        "rates": found,
        "validation_rates": rates(
            lambda: validate(bench.trainer.zero_sums(), *arguments),
            jax.block_until_ready,
            val.order.batch_size,
            settings["seconds"] / 4,
        ),
        "parameters": network.parameter_count(),
        "flops_per_image": None if network.frozen else network.training_flops(),
        "top_kernels": profiling.top_kernels(bench.call, bench.program),
    }


def pipeline(settings: Settings) -> dict[str, Any]:
    """Host augmentation through Grain, alone."""
    feed = build(settings, {"data.augment_on": "host", "data.placement": "streamed"}).train_feed
    with feed.batches(range(10**6)) as batches:
        amount, seconds = feed.order.batch_size, settings["seconds"]
        return {"rates": rates(batches.__next__, jax.block_until_ready, amount, seconds)}


def peak(settings: Settings) -> dict[str, Any]:
    allocator.keep_freed_memory()
    hardware.start()
    side, dtype = settings["matrix_side"], settings["config"]["train"]["precision"]
    a, product = jax.random.normal(jax.random.key(0), (side, side), dtype), jax.jit(jnp.matmul)
    return {
        "rates": rates(
            lambda: product(a, a), jax.block_until_ready, 2 * side**3, settings["seconds"]
        ),
        "version": f"jax {jax.__version__} on {jax.devices()[0].device_kind}",
    }


def options(settings: Settings) -> dict[str, Any]:
    """Candidate ways to run the step, each with its input pipeline, against the defaults."""
    base = hardware.GPU if settings["on_gpu_path"] else hardware.start()
    default = kernels.KERNELS[base.kernels]

    def with_kernels(**changes: Any) -> hardware.Platform:
        name = f"candidate {len(kernels.KERNELS)}"
        kernels.KERNELS[name] = dataclasses.replace(default, **changes)
        return dataclasses.replace(base, kernels=name)

    streamed = {"data.placement": "streamed", "data.augment_on": "device"}
    candidates: dict[str, dict[str, Any]] = {"default": {}}
    if settings["on_gpu_path"]:
        graphs = GPU_KERNELS.compiler_options
        candidates |= {
            "4 steps per dispatch": {"steps": 4},
            "space-to-depth": {"platform": with_kernels(convolve=GPU_KERNELS.convolve)},
            "max-pool with argmax": {"platform": with_kernels(max_pool=GPU_KERNELS.max_pool)},
            "convolutions in CUDA graphs": {"platform": with_kernels(compiler_options=graphs)},
            "streamed": {"overrides": streamed},
            "host augmentation": {"overrides": streamed | {"data.augment_on": "host"}},
        }
    else:
        candidates |= {
            "XLA's convolution": {"platform": with_kernels(convolve=kernels.XLA_KERNELS.convolve)},
            "XLA's max-pool": {"platform": with_kernels(max_pool=kernels.XLA_KERNELS.max_pool)},
            "both of XLA's": {"platform": dataclasses.replace(base, kernels="xla")},
        }
    found = {}
    for name, candidate in candidates.items():
        trainer = build(settings, candidate.get("overrides"), candidate.get("platform", base))
        found[name] = Bench(trainer, steps=candidate.get("steps", 1)).rates(settings["seconds"])
        Path(settings["partial"]).write_text(json.dumps({"rates": found}))
    return {"rates": found}


def correctness(settings: Settings) -> dict[str, Any]:
    return {
        "mixed precision against float32": checks.precisions_agree(settings),
        "loss falling, and resume": checks.learns_and_resumes(settings),
    }


def last_row(settings: Settings) -> dict[str, Any]:
    return {"last row": checks.last_row_is_right(settings)}


if __name__ == "__main__":
    serve(step, pipeline, peak, options, correctness, last_row)
