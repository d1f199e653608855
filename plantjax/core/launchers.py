"""Assigns a node's GPUs to the processes that Slurm or Open MPI has started.

By default JAX takes the one GPU whose index is the process's local rank. That GPU does not exist if
Slurm shows each task only its own, and other GPUs stay idle if there are fewer tasks than GPUs.
"""

import os
import re

from plantjax.core import nvidia


def local_gpu_indices() -> list[int] | None:
    """Returns this process's indices among the visible GPUs, or None to let JAX choose."""
    local = _local_rank_and_size()
    if not local or os.environ.get("JAX_LOCAL_DEVICE_IDS") or not (count := nvidia.count_visible()):
        return None
    rank, processes = local
    per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # As in a100:2.
    if per_task == str(count):
        return list(range(count))
    if count < processes:  # Bound with --gpu-bind, so the node's other GPUs are hidden.
        return [rank % count]
    return list(range(rank * count // processes, (rank + 1) * count // processes))


def _local_rank_and_size() -> tuple[int, int] | None:
    """Returns this process's local rank, and the number of processes on its node."""
    env = os.environ
    if "OMPI_COMM_WORLD_LOCAL_RANK" in env:  # First, since mpirun may run in a Slurm job.
        return int(env["OMPI_COMM_WORLD_LOCAL_RANK"]), int(env["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if "SLURM_STEP_TASKS_PER_NODE" not in env:
        return None
    # As in "4(x2),3".
    repeats = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])
    tasks_per_node = [int(tasks) for tasks, nodes in repeats for _ in range(int(nodes or 1))]
    return int(env["SLURM_LOCALID"]), tasks_per_node[int(env["SLURM_NODEID"])]
