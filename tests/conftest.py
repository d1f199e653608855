"""Every test runs on four simulated devices, with a temporary cache and only loopback."""

import gc
import os
import socket

import jax
import pytest

from plantjax.data import generated

pytest.register_assert_rewrite("support")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"  # For the commands that tests start.
os.environ["PLANTJAX_CPU_FLAGS"] = "avx2"  # So that runs are in float32 on any machine.
# The tests' runs are nearly all compilation, and this shortens it. The workers already
# keep every core busy, so more threads would only add work.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
)
os.environ["OPENBLAS_NUM_THREADS"] = "1"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_traceback_in_locations_limit", 0)  # Lowering would walk pytest's deep stack.
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000)  # Tracing makes many objects, and each full collection walks them all.


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"a test reached for {host}"
        return look_up(host, *args, **kwargs)

    # pytest-xdist's workers share one cache, so that each program is compiled once.
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANTJAX_CACHE", str(cache))
        patch.delenv("TFDS_DATA_DIR", raising=False)
        patch.setattr(socket, "getaddrinfo", loopback_only)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    """Four classes of 19 images. At TINY's fractions that is 52 train, 12 val and 12 test."""
    root = tmp_path_factory.mktemp("leaves")
    generated.write("leaves", root, 19)
    return root


@pytest.fixture(scope="session")
def finished(leaves, tmp_path_factory):
    """A finished run on one device, which tests must not change."""
    from support import run_tiny

    workdir = tmp_path_factory.mktemp("runs") / "finished"
    run_tiny(leaves, workdir)
    return workdir


@pytest.fixture(scope="session")
def on_one_device(leaves, tmp_path_factory):
    """The finished run that those on several devices must match."""
    from support import STABLE_SEED, run_tiny

    workdir = tmp_path_factory.mktemp("runs") / "on_one_device"
    run_tiny(leaves, workdir, STABLE_SEED)
    return workdir


@pytest.fixture(scope="session")
def rosettes(tmp_path_factory):
    """CVPPP's layout, with 14 images in each of three directories."""
    root = tmp_path_factory.mktemp("rosettes")
    generated.write("rosettes", root, 14)
    return root


@pytest.fixture(scope="session")
def segmenter(rosettes, tmp_path_factory):
    """A finished run, which tests must not change."""
    from support import SEGMENTER, run_tiny

    workdir = tmp_path_factory.mktemp("runs") / "segmenter"
    run_tiny(rosettes, workdir, SEGMENTER)
    return workdir
