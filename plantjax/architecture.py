"""The network that a config describes, for training and for inference alike."""

from jax.typing import DTypeLike

from plantjax.config.schema import Config
from plantjax.models.kernels import Kernels
from plantjax.models.network import Network
from plantjax.models.staged import LINEAR, HeadDesign
from plantjax.tasks.task import Task


def network(config: Config, task: Task, dtype: DTypeLike, kernels: Kernels) -> Network:
    model = config.model
    head = HeadDesign(model.pooling, model.hidden, model.dropout)
    options = {
        "head": head != LINEAR and head,
        "channels": bool(model.segmenter) and 4,
        "width": model.width,
        "depth": model.depth,
    }
    return Network(
        model.name,
        outputs=task.outputs,
        image_size=config.data.image_size,
        dtype=dtype,
        kernels=kernels,
        freeze=model.freeze,
        keep_statistics=model.keep_statistics,
        **{name: value for name, value in options.items() if value},
    )
