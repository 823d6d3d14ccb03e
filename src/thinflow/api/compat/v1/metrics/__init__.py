"""`tf.compat.v1.metrics`: streaming metrics.

Each keeps sums in local variables, and gives two tensors: its value so far, and one that adds a
batch and then gives the value. Those go to `metrics_collections` and `updates_collections`.
"""

from thinflow.api.compat.v1.metrics._confusion import (
    auc,
    false_negatives,
    false_negatives_at_thresholds,
    false_positives,
    false_positives_at_thresholds,
    precision,
    precision_at_thresholds,
    recall,
    recall_at_thresholds,
    sensitivity_at_specificity,
    specificity_at_sensitivity,
    true_negatives,
    true_negatives_at_thresholds,
    true_positives,
    true_positives_at_thresholds,
)
from thinflow.api.compat.v1.metrics._means import (
    accuracy,
    mean,
    mean_absolute_error,
    mean_cosine_distance,
    mean_iou,
    mean_per_class_accuracy,
    mean_relative_error,
    mean_squared_error,
    mean_tensor,
    percentage_below,
    root_mean_squared_error,
)
from thinflow.api.compat.v1.metrics._ranking import (
    average_precision_at_k,
    precision_at_k,
    precision_at_top_k,
    recall_at_k,
    recall_at_top_k,
)

sparse_average_precision_at_k, sparse_precision_at_k = average_precision_at_k, precision_at_k

__all__ = ["accuracy", "auc", "average_precision_at_k", "false_negatives", "false_positives"]
__all__ += ["false_negatives_at_thresholds", "false_positives_at_thresholds", "mean", "mean_iou"]
__all__ += ["mean_absolute_error", "mean_cosine_distance", "mean_per_class_accuracy", "recall"]
__all__ += ["mean_relative_error", "mean_squared_error", "mean_tensor", "percentage_below"]
__all__ += ["precision", "precision_at_k", "precision_at_thresholds", "precision_at_top_k"]
__all__ += ["recall_at_k", "recall_at_thresholds", "recall_at_top_k", "root_mean_squared_error"]
__all__ += ["sensitivity_at_specificity", "sparse_average_precision_at_k", "sparse_precision_at_k"]
__all__ += ["specificity_at_sensitivity", "true_negatives", "true_negatives_at_thresholds"]
__all__ += ["true_positives", "true_positives_at_thresholds"]
