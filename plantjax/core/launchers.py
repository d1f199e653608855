"""Which of a node's GPUs belong to a process that Slurm or Open MPI has started.

JAX alone takes the one GPU whose number is the process's rank on its node. That GPU does not exist
if Slurm shows each task only its own, and it leaves the others idle if there are fewer tasks.
"""

import os
import re

from plantjax.core import nvidia


def own_gpus() -> list[int] | None:
    """Their places among the visible GPUs, or None to leave the choice to JAX."""
    place = _place_on_node()
    if not place or os.environ.get("JAX_LOCAL_DEVICE_IDS") or not (count := nvidia.count_visible()):
        return None
    rank, processes = place
    per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # As in a100:2.
    if per_task == str(count):
        return list(range(count))
    if count < processes:  # Bound with --gpu-bind, so the node's other GPUs are hidden.
        return [rank % count]
    return list(range(rank * count // processes, (rank + 1) * count // processes))


def _place_on_node() -> tuple[int, int] | None:
    """This process's rank among those of its node, and their number."""
    env = os.environ
    if "OMPI_COMM_WORLD_LOCAL_RANK" in env:  # First, since mpirun may run in a Slurm job.
        return int(env["OMPI_COMM_WORLD_LOCAL_RANK"]), int(env["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if "SLURM_STEP_TASKS_PER_NODE" not in env:
        return None
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])  # As in 4(x2),3.
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return int(env["SLURM_LOCALID"]), by_node[int(env["SLURM_NODEID"])]
