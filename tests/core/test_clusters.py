"""Schedulers and GPUs, as their environments, tools and packages would show them."""

import os
import subprocess
import sys
import types
from unittest import mock

import jax
import numpy as np
import pytest
from jax._src import compiler

from plantjax import UserError
from plantjax.core import hardware, hosts, nvidia


@pytest.fixture
def initialize(monkeypatch):
    """The mock that stands in for joining. JAX's settings are put back afterwards."""
    for name in os.environ.copy():
        if name.startswith(("SLURM_", "OMPI_", "CUDA_VISIBLE", "JAX_LOCAL")):
            monkeypatch.delenv(name)
    names = ("jax_enable_compilation_cache", "jax_enable_preemption_service")
    before = {name: jax.config.values[name] for name in names}
    with mock.patch.object(jax.distributed, "initialize") as initialize:
        yield initialize
    for name, value in before.items():
        jax.config.update(name, value)


@pytest.fixture
def offer_gpus(tmp_path, monkeypatch):
    def offer(*lines):
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo {x}\n" for x in lines))
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return offer


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, version):
        folder = tmp_path / f"{package.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def gpus_taken(initialize, environment):
    with mock.patch.dict(os.environ, environment):
        hosts.join(None, None, None)
    return initialize.call_args.kwargs["local_device_ids"]


@pytest.mark.parametrize(
    ("tasks", "visible", "per_task", "expected"),
    [
        ("4(x2)", ["0"] * 4, "1", [[0]] * 4),
        ("4(x2)", ["0", "1", "2", "3"], "1", [[0]] * 4),
        ("2(x2)", ["0,1", "2,3"], "a100:2", [[0, 1]] * 2),
        ("4(x2)", ["0,1,2,3"] * 4, "", [[0], [1], [2], [3]]),
        ("4(x2)", ["0,1,2,3"] * 4, "1", [[0], [1], [2], [3]]),
        ("4(x2)", ["0", "1", "2", "3"], "", [[0]] * 4),
        ("1(x2)", ["4,5,6,7"], "", [[0, 1, 2, 3]]),
        ("4,2(x3)", ["GPU-a,GPU-b,GPU-c,GPU-d"] * 2, "", [[0, 1], [2, 3]]),
    ],
    ids=[
        "gpus-per-task=1 in cgroups",
        "gpus-per-task=1",
        "gpus-per-task=2",
        "gpus-per-node",
        "gpu-bind=none",
        "gpu-bind=single:1",
        "one task per node",
        "unlike nodes",
    ],
)
def test_slurms_tasks_take_each_gpu_of_a_node_once(initialize, tasks, visible, per_task, expected):
    node = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": "1"}
    node |= {"SLURM_GPUS_PER_TASK": per_task} if per_task else {}
    own = [{"SLURM_LOCALID": str(i), "CUDA_VISIBLE_DEVICES": v} for i, v in enumerate(visible)]
    assert [gpus_taken(initialize, node | task) for task in own] == expected


def test_mpi_shares_out_the_gpus_unless_the_user_has(initialize, offer_gpus):
    offer_gpus(*["H100, 580.65, 9.0"] * 4)
    rank = {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
    assert gpus_taken(initialize, rank) == [2, 3]
    assert gpus_taken(initialize, rank | {"JAX_LOCAL_DEVICE_IDS": "1"}) is None


def test_unequal_numbers_of_gpus_are_refused(monkeypatch):
    found = [types.SimpleNamespace(process_index=i) for i in (0, 1, 1)]
    monkeypatch.setattr(jax, "devices", lambda: found)
    with pytest.raises(UserError, match=r"they have \[1, 2\]"):
        hosts.check_equal_device_counts()


def test_joined_processes_keep_sigterm_and_use_no_compilation_cache(initialize):
    settings = {}
    initialize.side_effect = lambda *_, **__: settings.update(jax.config.values)
    hosts.join("127.0.0.1:1", 2, 0)
    assert not settings["jax_enable_preemption_service"]
    assert not settings["jax_enable_compilation_cache"]


def test_xla_is_given_no_cache_of_its_own_to_fail_on():
    hardware.start()
    options = compiler.get_compile_options(1, 1, np.zeros((1, 1), int))
    debug = options.executable_build_options.debug_options
    assert debug.xla_gpu_per_fusion_autotune_cache_dir == debug.xla_gpu_kernel_cache_file == ""


def test_an_unwritable_compilation_cache_is_passed_over(tmp_path):
    (tmp_path / "compiled").write_text("Not a folder, which stops root too.")
    code = "import jax; from plantjax.core import hardware; hardware.start(); "
    code += "print(jax.jit(abs)(-3))"
    env = os.environ | {"PLANTJAX_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=True)
    assert done.stdout.strip() == b"3"
    assert b"cache" not in done.stderr


def offer_to_jax(monkeypatch, capability, memory=None):
    gpu = types.SimpleNamespace(
        platform="gpu",
        device_kind="a card",
        compute_capability=capability,
        memory_stats=lambda: {"bytes_limit": memory},
    )
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])


@pytest.mark.parametrize(
    ("capability", "precision"),
    [
        ("6.1", "float32"),
        ("7.0", "float16"),
        ("7.5", "float16"),
        ("8.0", "bfloat16"),
        ("12.0", "bfloat16"),
        ("gfx90a", "bfloat16"),
    ],
)
def test_a_gpu_gets_the_precision_of_its_tensor_cores(monkeypatch, capability, precision):
    offer_to_jax(monkeypatch, capability)
    assert hardware.start().precision == precision


@pytest.mark.parametrize(("gigabytes", "views"), [(3, 37), (12, 149), (60, 320)])
def test_inference_batches_follow_the_gpus_memory(monkeypatch, gigabytes, views):
    offer_to_jax(monkeypatch, "8.0", gigabytes * 10**9)
    assert hardware.start().inference_pixels // 224**2 == views


def test_processes_all_follow_the_weakest_card(monkeypatch):
    offer_to_jax(monkeypatch, "9.0", 12e9)
    monkeypatch.setattr(hardware, "_weakest_card", None)  # So that it is put back.
    monkeypatch.setattr(hosts, "join", lambda *_: None)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(
        hosts.multihost_utils, "process_allgather", lambda own: np.stack([own, [7.0, 24e9]])
    )
    hardware.join_hosts(None, None, None)
    platform = hardware.start()
    assert (platform.precision, platform.resident_bytes) == ("float16", pytest.approx(6e9))


@pytest.mark.parametrize(
    ("capability", "cudnn", "works"),
    [("7.0", "9.11.0.98", False), ("7.0", "9.10.2.21", True), ("7.5", "9.29.0.40", True)],
)
def test_a_gpu_before_turing_needs_an_older_cudnn(monkeypatch, install, capability, cudnn, works):
    offer_to_jax(monkeypatch, capability)
    install("nvidia-cudnn-cu12", cudnn)
    if works:
        assert hardware.start().kernels == "xla"
    else:
        with pytest.raises(UserError, match=r'pip install "nvidia-cudnn-cu12==9\.10\.2\.21"'):
            hardware.start()


def test_an_installed_cuda_build_is_not_offered_as_the_remedy(monkeypatch, offer_gpus, install):
    offer_gpus("H100, 580.65, 9.0")
    install("jax-cuda13-plugin", jax.__version__)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setitem(jax.config._value_holders, "jax_platforms", mock.Mock(value=""))
    with pytest.raises(UserError, match="is installed, and says: invalid device ordinal"):
        nvidia.check_no_unused_gpu("invalid device ordinal")
