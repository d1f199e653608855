"""What decides the benchmark's sizes and precisions. It leaves the GPU free for the jobs."""

import os
import subprocess

from plantjax.core import hardware, nvidia


def cpu_precisions() -> tuple[str, str]:
    """plantjax's default, and the peer's fastest."""
    flags = hardware.cpu_flags()
    has_bfloat16 = flags & {"avx512_bf16", "amx_bf16", "bf16"}
    return hardware.for_cpu(flags).precision, "bfloat16" if has_bfloat16 else "float32"


def first_gpu() -> tuple[float, str]:
    """Its memory in GB, and its fastest precision."""
    index = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["--query-gpu=memory.total,compute_cap", "--format=csv,noheader,nounits"]
    answer = subprocess.check_output(["nvidia-smi", f"--id={index}", *query], text=True)
    mebibytes, capability = map(float, answer.split(","))
    return mebibytes * 2**20 / 1e9, nvidia.fastest_precision(capability)
