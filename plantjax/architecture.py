"""The network that a config describes, for training and for inference alike."""

from jax.typing import DTypeLike

from plantjax.config.schema import Config
from plantjax.models.kernels import Kernels
from plantjax.models.network import Network
from plantjax.models.staged import HeadDesign
from plantjax.tasks.task import Task


def network(config: Config, task: Task, dtype: DTypeLike, kernels: Kernels) -> Network:
    model = config.model
    return Network(
        model.name,
        outputs=task.outputs,
        image_size=config.data.image_size,
        dtype=dtype,
        kernels=kernels,
        head=HeadDesign(model.pooling, model.hidden, model.dropout),
        freeze=model.freeze,
    )
