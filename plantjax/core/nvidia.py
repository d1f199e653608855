"""Detects NVIDIA GPUs that JAX cannot use, and says what to install for them."""

import importlib.metadata
import os
import re
import shutil
import subprocess

import jax

from plantjax.core.errors import UserError

USE_THE_CPU = "To run on the CPU instead, add --cpu or set JAX_PLATFORMS=cpu."
_NO_GPU_STATUSES = (6, 9, 12)  # From nvidia-smi: no device, driver or library, as on a login node.
_VOLTA, _AMPERE = 7.0, 8.0
_TURING = 7.5  # CUDA 13 and cuDNN 9.11 dropped the GPUs before this compute capability.
_CUDNN_BEFORE_TURING = '"nvidia-cudnn-cu12==9.10.2.21"'


def count_visible() -> int:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return 0 if listed in ("", "-1") else len(listed.split(","))
    result = _run_nvidia_smi()
    return len(result.stdout.splitlines()) if result and not result.returncode else 0


def check_no_unused_gpu(jax_error: str = "") -> None:
    """Raises if the machine has a GPU. Call it when JAX has failed or fallen back to the CPU."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or (jax.config.values["jax_platforms"] or "").startswith("cpu"):
        return
    result = _run_nvidia_smi()
    if not result or result.returncode in _NO_GPU_STATUSES or not result.stdout.strip():
        return
    if result.returncode:
        raise UserError(
            f"JAX cannot use this machine's NVIDIA GPU. nvidia-smi says: {result.stdout.strip()}\n"
            f"Repair the driver. After an upgrade, a reboot is often enough. {USE_THE_CPU}"
        )
    name, _, details = result.stdout.splitlines()[0].partition(", ")
    driver, capability, *_ = [*map(float, re.findall(r"(\d+\.\d+)[.\d]*", details)), 0, 0]
    cuda = 13 if driver >= 580 and capability >= _TURING else 12
    problem = f"This machine has an NVIDIA GPU ({name}), but JAX cannot use it."
    if jax_error and _installed_version(f"jax-cuda{cuda}-plugin") == jax.__version__:
        raise UserError(
            f"{problem} Its CUDA build is installed, and says: {jax_error}\nCheck that the GPU is "
            f"free, and that CUDA_VISIBLE_DEVICES and the job's options include it. {USE_THE_CPU}"
        )
    cudnn = f" {_CUDNN_BEFORE_TURING}" if capability < _TURING else ""
    raise UserError(
        f"{problem} Install its CUDA build:\n"
        f'  pip install "jax[cuda{cuda}]=={jax.__version__}"{cudnn}\n{USE_THE_CPU}'
    )


def fastest_precision(capability: float) -> str:
    """Tensor cores have computed in float16 since Volta, and in bfloat16 since Ampere."""
    if capability >= _AMPERE:
        return "bfloat16"
    return "float16" if capability >= _VOLTA else "float32"


def check_cudnn_version(name: str, capability: float) -> None:
    """Raises if cuDNN has dropped this GPU. JAX would only fail at the first convolution."""
    version = _installed_version("nvidia-cudnn-cu12") if capability < _TURING else ""
    if [*map(int, re.findall(r"\d+", version))] >= [9, 11]:
        raise UserError(
            f"cuDNN {version} does not support this GPU ({name}). Install the last that does:\n"
            f"  pip install {_CUDNN_BEFORE_TURING}\n{USE_THE_CPU}"
        )


def _run_nvidia_smi() -> subprocess.CompletedProcess[str] | None:
    """Runs nvidia-smi, which prints a line for each GPU. Returns None if it is not installed."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=False)


def _installed_version(package: str) -> str:
    """Returns the package's version, or "" if it is not installed."""
    return next((dist.version for dist in importlib.metadata.distributions(name=package)), "")
