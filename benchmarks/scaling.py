"""Estimates GPU memory and multi-GPU scaling from the compiled step. It needs no GPU.

    python benchmarks/scaling.py --data PLANTVILLAGE_DIR

The step is compiled with the GPU's choices for simulated devices. Its collectives are counted from
that program; the speeds that turn them into time are `hardware.GPU`'s assumptions.
"""

import argparse
import math
import re
from typing import Any

import jax
import numpy as np

from bench import build
from plantjax.config import files
from plantjax.core import hardware

# Batch per GPU: the published one, and the one for which speed is measured.
RECIPES = {"plantvillage_alexnet": (32, 64, 512), "plantvillage_resnet34": (32, 256)}
COUNTS = (2, 4, 8)
LATENCY_SECONDS = 20e-6  # Assumed, for each collective.


def all_reduces(program: str) -> list[int]:
    """The bytes of each all-reduce in a compiled program."""
    return [
        sum(
            int(bits) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
            for bits, shape in re.findall(r"[a-z]+(\d+)\[([\d,]*)\]", results)
        )
        for results in re.findall(r"= (.*) all-reduce(?:-start)?\(", program)
    ]


def compiled(config: str, data: str, batch_size: int, devices: int) -> tuple[Any, int]:
    overrides = {"data.path": data, "train.batch_size": batch_size, "train.devices": devices}
    trainer = build(
        {"config": files.load_config(config)},
        overrides | {"data.placement": "streamed"},
        hardware.GPU,
    )
    return trainer.trace_train().lower().compile(), trainer.plan.network.training_flops()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True)
    data = parser.parse_args().data
    hardware.use_cpu()
    jax.config.update("jax_num_cpu_devices", max(COUNTS))

    counts = " | ".join(f"{count} GPUs" for count in COUNTS)
    print(f"| recipe | batch per GPU | step's memory, GB | all-reduces | MB | {counts} |")
    print("|---" * (5 + len(COUNTS)) + "|")
    for config, batch_sizes in RECIPES.items():
        # What is exchanged depends on the model alone, not on the batch or the number of devices.
        sizes = all_reduces(compiled(config, data, 64, 2)[0].as_text())
        for batch_size in batch_sizes:
            program, flops = compiled(config, data, batch_size, 1)
            memory = program.memory_analysis()
            gigabytes = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e9
            compute = batch_size * flops / hardware.GPU.flops_per_second
            n = np.array(COUNTS)
            exchange = 2 * (n - 1) / n * sum(sizes) / hardware.GPU.link_bytes_per_second
            speed_ups = n * compute / (compute + exchange + len(sizes) * LATENCY_SECONDS)
            cells = [config, batch_size, f"{gigabytes:.1f}", len(sizes), f"{sum(sizes) / 1e6:.0f}"]
            print(
                "|",
                " | ".join(map(str, [*cells, *(f"{s:.1f}x" for s in speed_ups)])),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
