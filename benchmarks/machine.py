"""What decides the benchmark's sizes and precisions. It leaves the GPU free for the jobs."""

import os
import subprocess
from pathlib import Path

from plantjax.core import nvidia


def fastest_cpu_precision() -> str:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return "bfloat16" if flags & {"avx512_bf16", "amx_bf16", "bf16"} else "float32"


def first_gpu() -> tuple[float, str]:
    """Its memory in GB, and its fastest precision."""
    index = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["--query-gpu=memory.total,compute_cap", "--format=csv,noheader,nounits"]
    answer = subprocess.check_output(["nvidia-smi", f"--id={index}", *query], text=True)
    mebibytes, capability = map(float, answer.split(","))
    return mebibytes * 2**20 / 1e9, nvidia.fastest_precision(capability)
