"""A task with its own kind of target, in one config file: where is the plant's centre?

    plantjax --config tests/tasks/locate.py --config.data.path=DIR

DIR/labels.csv has the columns file and centre. A centre is "x y", as shares of width and height.
"""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np

import plantjax
from plantjax.core.intervals import NON_NEGATIVE
from plantjax.data.targets import Target
from plantjax.tasks import TASKS, Task
from plantjax.tasks.figures import Gallery
from plantjax.tasks.metrics import LOSS, LOWER, Metric, column, mean_of


def parse(text):
    return np.float32(text.split())


class PointTarget(Target):
    name = "centre"
    columns = ("centre",)

    def read(self, labelled):
        return [parse(sample.target) for sample in labelled.samples]

    def transform(self, value, window, size):
        """The point moves with its photo's crop, flips and rotation."""
        return window.project(value[::-1] * window.extent)[::-1]


class Locate(Task):
    target_type = PointTarget
    metrics: ClassVar = {
        "distance": Metric(mean_of("distance"), LOWER, NON_NEGATIVE._replace(step=0)),
        "x_error": Metric(mean_of("x_error"), LOWER, None),  # Not in `row_sums`.
        "loss": LOSS,
    }
    columns = ("x", "y")

    @classmethod
    def from_dataset(cls, data, options):
        return cls()

    def describe(self):
        return "the centre of a plant"

    def output_shape(self, image_size):
        return (2,)

    def loss(self, outputs, targets):
        return jnp.square(outputs - targets).sum(axis=1)

    def metric_sums(self, outputs, targets):
        errors = outputs - targets
        return {"distance": jnp.linalg.norm(errors, axis=1), "x_error": jnp.abs(errors[:, 0])}

    def row_sums(self, rows):
        predicted = np.column_stack([column(rows, "x"), column(rows, "y")])
        true = [parse(row["truth"]) for row in rows]
        return {"distance": np.linalg.norm(predicted - true, axis=1)}

    def decode(self, output, size):
        return {"x": round(float(output[0]), 6), "y": round(float(output[1]), 6)}

    def figures(self, images):
        distances = [float(image.sums["distance"]) for image in images]
        worst = {int(i): [f"off by {distances[i]:.2f}"] for i in np.argsort(distances)[::-1][:8]}
        return [Gallery("Largest errors", worst, if_empty="None.")]


TASKS["locate"] = Locate


def get_config():
    config = plantjax.default_config()
    config.task = "locate"
    config.data.image_size = 32
    config.model.name = "small_cnn"
    config.model.pooling = "flatten"
    config.augment.horizontal_flip = 0.5
    config.augment.transpose = 0.5
    config.train.epochs = 15
    config.train.batch_size = 16
    config.optim.name = "adam"
    config.optim.schedule = "one_cycle"
    return config
