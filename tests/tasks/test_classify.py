import jax
import numpy as np
import pytest
import scipy.special
from sklearn import metrics
from sklearn.utils import compute_class_weight
from support import dataset_of

from plantjax import UserError
from plantjax.data.targets.label import class_numbers
from plantjax.tasks.classify import Classify
from plantjax.tasks.losses import LossOptions
from plantjax.tasks.metrics import batch_sums, compute

TASK = Classify(list("abcdef"))


@pytest.fixture
def scored():
    """Class e is predicted but never true, and f is neither."""
    rng = np.random.default_rng(0)
    targets = rng.integers(0, 4, 50).astype(np.int32)
    logits = rng.normal(size=(50, 6)) + np.eye(6)[targets] - 20 * np.eye(6)[5]
    return logits.astype(np.float32), targets


def test_summed_metrics_equal_scikit_learns_and_ignore_padding(scored):
    logits, targets = scored
    batches = [
        batch_sums(TASK, logits[rows % 50], targets[rows % 50], np.float32(rows < 50))
        for rows in np.arange(64).reshape(4, 16)
    ]
    probabilities = scipy.special.softmax(np.float64(logits), axis=1)
    assert compute(TASK, jax.tree.map(lambda *parts: sum(parts), *batches)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(targets, logits.argmax(1)),
            "macro_f1": metrics.f1_score(targets, logits.argmax(1), average="macro"),
            "loss": metrics.log_loss(targets, probabilities, labels=range(6)),
        }
    )


def test_figures_equal_scikit_learns(scored):
    logits, targets = scored
    predicted, labels = logits.argmax(1), range(6)
    images = [TASK.score(*pair, (8, 8)) for pair in zip(logits, targets, strict=True)]
    confusion, table, _, mistakes, right = TASK.figures(images)
    expected = metrics.confusion_matrix(targets, predicted, labels=labels)
    np.testing.assert_array_equal(confusion.counts, expected)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        targets, predicted, labels=labels, average=None, zero_division=np.nan
    )
    expected = np.column_stack([support, precision, recall, f1])
    np.testing.assert_allclose([row[1:] for row in table.rows], expected)
    shown = list(mistakes.captions)
    confidence = scipy.special.softmax(logits, axis=1).max(1)
    assert shown == sorted(np.flatnonzero(predicted != targets), key=lambda i: -confidence[i])[:24]
    assert all(predicted[i] == targets[i] for i in right.captions)
    assert targets[list(right.captions)[:4]].tolist() == [0, 1, 2, 3]


def test_smoothing_and_weights_change_the_objective_as_defined(scored):
    logits, targets = scored
    training = list("a" * 90 + "bbbbbccdef")
    weights = compute_class_weight("balanced", classes=np.array(TASK.classes), y=training)
    log_p = scipy.special.log_softmax(logits, axis=1)
    plain = -log_p[np.arange(50), targets]
    smoothed = 0.8 * plain - 0.2 * log_p.mean(axis=1)
    for options, expected in [((0, 0), plain), ((0.2, 1), weights[targets] * smoothed)]:
        loss = TASK.training_loss(dataset_of({"train": training}), LossOptions("", *options))
        np.testing.assert_allclose(loss(logits, targets), expected, 1e-5)


def test_views_are_averaged_as_probabilities():
    views = np.log(np.float32([[0.9, 0.1], [0.2, 0.8], [0.4, 0.6]])) + np.float32([[5], [0], [-3]])
    task = Classify(["a", "b"])
    probabilities = task.decode(np.asarray(task.merge_views(views[None], ())[0]))["probabilities"]
    assert probabilities == pytest.approx({"a": 0.5, "b": 0.5})


def test_classes_sort_naturally_and_match_by_name():
    data = dataset_of({"train": ["c_10", "c_2", "c_1"], "test": ["c_10"]})
    task = Classify.from_dataset(data, LossOptions())
    assert task.classes == ("c_1", "c_2", "c_10")
    assert class_numbers(["c_10"], task.classes).tolist() == [2]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"train": ["rust", "scab"], "test": ["Scab"]}, "none to train on:\n  Scab"),
        ({"train": ["rust", "Rust", "scab"]}, "differ only in case"),
        ({"train": ["rust", "rust spot", "rust."]}, "'rust' and 'rust.' differ only in"),
        ({"train": ["A1", "\uff21\uff11"]}, "differ only in"),
        ({"train": ["rust"]}, "all have the class 'rust'"),
    ],
)
def test_doubtful_classes_are_refused(targets, message):
    with pytest.raises(UserError, match=message):
        Classify.from_dataset(dataset_of(targets), LossOptions())
