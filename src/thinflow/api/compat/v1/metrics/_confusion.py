"""Streaming metrics of yes-or-no predictions, from the counts of four cases."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import thinflow.api as tf
from thinflow.api.compat.v1._weights import aligned, metric_weights
from thinflow.api.compat.v1.metrics._means import Weights
from thinflow.api.compat.v1.metrics._streaming import Keys, Metric, ratio, scope_of, streamed
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

# What the label and the prediction are in each case.
_CASES = {
    "true_positives": (True, True),
    "false_negatives": (True, False),
    "true_negatives": (False, False),
    "false_positives": (False, True),
}
_TINY = 1e-7
Formula = Callable[..., Tensor]


def _counts(
    cases: Sequence[str],
    labels: TensorLike,
    predictions: TensorLike,
    weights: Weights,
    thresholds: Sequence[float] | None = None,
) -> dict[str, Tensor]:
    """The weight of each case in a batch: a scalar, or one for each threshold."""
    labels, predictions = aligned(tf.cast(labels, tf.bool), tf.cast(predictions, tf.float32))
    weights = tf.reshape(metric_weights(weights, predictions), [-1])
    labels, predictions = tf.reshape(labels, [-1]), tf.reshape(predictions, [-1])
    if thresholds is None:
        said = tf.cast(predictions, tf.bool)
    else:
        valid = tf.reduce_all((predictions >= 0) & (predictions <= 1))
        with tf.control_dependencies([tf.Assert(valid, ["predictions must be in [0, 1]"])]):
            said = predictions > tf.constant(list(thresholds), tf.float32)[:, None]

    def weight_of(label: bool, prediction: bool) -> Tensor:
        chosen = tf.equal(labels, label) & tf.equal(said, prediction)
        return tf.reduce_sum(tf.where(chosen, weights, 0), -1)

    return {case: weight_of(*_CASES[case]) for case in cases}


def _of_decisions(
    label: str, cases: list[str], formula: Formula, what: str
) -> Callable[..., Metric]:
    def metric(
        labels: TensorLike,
        predictions: TensorLike,
        weights: Weights = None,
        metrics_collections: Keys = None,
        updates_collections: Keys = None,
        name: str | None = None,
    ) -> Metric:
        with scope_of(name, label):
            counts = _counts(cases, labels, predictions, weights)
            sums = {f"{case}/count".removeprefix(f"{label}/"): n for case, n in counts.items()}
            return streamed(sums, formula, metrics_collections, updates_collections)

    metric.__name__, metric.__doc__ = label, f"{what}, of predictions that are true or false."
    return metric


def _at_thresholds(
    label: str, cases: list[str], formula: Formula, what: str
) -> Callable[..., Metric]:
    def metric(
        labels: TensorLike,
        predictions: TensorLike,
        thresholds: Sequence[float],
        weights: Weights = None,
        metrics_collections: Keys = None,
        updates_collections: Keys = None,
        name: str | None = None,
    ) -> Metric:
        with scope_of(name, label):
            sums = _counts(cases, labels, predictions, weights, thresholds)
            return streamed(sums, formula, metrics_collections, updates_collections)

    metric.__doc__ = f"{what} for each threshold, above which a prediction counts as true."
    return metric


def _counters(case: str) -> tuple[Callable[..., Metric], Callable[..., Metric]]:
    described = case, [case], tf.identity, f"The number of {case.replace('_', ' ')}"
    return _of_decisions(*described), _at_thresholds(*described)


def _shares(label: str, misses: str) -> tuple[Callable[..., Metric], Callable[..., Metric]]:
    cases, what = ["true_positives", misses], f"The {label}"
    return (
        _of_decisions(label, cases, lambda hit, miss: ratio(hit, hit + miss), what),
        _at_thresholds(f"{label}_at_thresholds", cases, _share, what),
    )


def _share(part: Tensor, rest: Tensor) -> Tensor:
    return part / (part + rest + _TINY)


true_positives, true_positives_at_thresholds = _counters("true_positives")
true_negatives, true_negatives_at_thresholds = _counters("true_negatives")
false_positives, false_positives_at_thresholds = _counters("false_positives")
false_negatives, false_negatives_at_thresholds = _counters("false_negatives")
precision, precision_at_thresholds = _shares("precision", "false_positives")
recall, recall_at_thresholds = _shares("recall", "false_negatives")


def _evenly_inside(count: int) -> list[float]:
    return [step / (count - 1) for step in range(1, count - 1)]


def _interpolated_area(tp: Tensor, fn: Tensor, tn: Tensor, fp: Tensor) -> Tensor:
    """The area under precision, where between two thresholds both counts change linearly."""
    said, gained = tp + fp, tp[:-1] - tp[1:]
    slope = ratio(gained, said[:-1] - said[1:])
    growth = tf.where((said[:-1] > 0) & (said[1:] > 0), ratio(said[:-1], said[1:]), 1.0)
    areas = slope * (gained + (tp[1:] - slope * said[1:]) * tf.math.log(growth))
    return tf.reduce_sum(ratio(areas, tp[1:] + fn[1:]))


_HEIGHTS: dict[str, Formula] = {
    "trapezoidal": lambda left, right: (left + right) / 2,
    "careful_interpolation": lambda left, right: (left + right) / 2,
    "minoring": tf.minimum,
    "majoring": tf.maximum,
}


def auc(
    labels: TensorLike,
    predictions: TensorLike,
    weights: Weights = None,
    num_thresholds: int = 200,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    curve: str = "ROC",
    name: str | None = None,
    summation_method: str = "trapezoidal",
    thresholds: Sequence[float] | None = None,
) -> Metric:
    """The area under the curve "ROC" or "PR", through the points of some thresholds."""
    if curve not in ("ROC", "PR") or summation_method not in _HEIGHTS:
        raise ValueError(f"There is no curve {curve!r} with summation_method {summation_method!r}.")

    def area(tp: Tensor, fn: Tensor, tn: Tensor, fp: Tensor) -> Tensor:
        small = 1e-6
        found = (tp + small) / (tp + fn + small)
        if curve == "ROC":
            x, y = fp / (fp + tn + small), found
        else:
            x, y = found, (tp + small) / (tp + fp + small)
        return tf.reduce_sum((x[:-1] - x[1:]) * _HEIGHTS[summation_method](y[:-1], y[1:]))

    careful = (curve, summation_method) == ("PR", "careful_interpolation")
    inside = _evenly_inside(num_thresholds) if thresholds is None else sorted(thresholds)
    with scope_of(name, "auc"):
        sums = _counts(list(_CASES), labels, predictions, weights, [-_TINY, *inside, 1 + _TINY])
        formula = _interpolated_area if careful else area
        return streamed(sums, formula, metrics_collections, updates_collections)


def _nearest(rates: Tensor, wanted: float) -> Tensor:
    if not 0 <= wanted <= 1:
        raise ValueError(f"A sensitivity or a specificity must be in [0, 1], not {wanted}.")
    return tf.argmin(tf.abs(rates - wanted))


def sensitivity_at_specificity(
    labels: TensorLike,
    predictions: TensorLike,
    specificity: float,
    weights: Weights = None,
    num_thresholds: int = 200,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The recall at the lowest threshold whose specificity is nearest to the given one."""

    def formula(tp: Tensor, fn: Tensor, tn: Tensor, fp: Tensor) -> Tensor:
        return _share(tp, fn)[_nearest(_share(tn, fp), specificity)]

    thresholds = [-_TINY, *_evenly_inside(num_thresholds), 1 + _TINY]
    with scope_of(name, "sensitivity_at_specificity"):
        sums = _counts(list(_CASES), labels, predictions, weights, thresholds)
        return streamed(sums, formula, metrics_collections, updates_collections)


def specificity_at_sensitivity(
    labels: TensorLike,
    predictions: TensorLike,
    sensitivity: float,
    weights: Weights = None,
    num_thresholds: int = 200,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """The specificity at the highest threshold whose recall is nearest to the given one."""

    def formula(tp: Tensor, fn: Tensor, tn: Tensor, fp: Tensor) -> Tensor:
        return _share(tn, fp)[::-1][_nearest(_share(tp, fn)[::-1], sensitivity)]

    thresholds = [-_TINY, *_evenly_inside(num_thresholds), 1 - _TINY]
    with scope_of(name, "specificity_at_sensitivity"):
        sums = _counts(list(_CASES), labels, predictions, weights, thresholds)
        return streamed(sums, formula, metrics_collections, updates_collections)
