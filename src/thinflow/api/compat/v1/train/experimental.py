"""`tf.compat.v1.train.experimental`."""

from thinflow.api.compat.v1._inheriting import inherit

_HOMES = {
    "...mixed_precision": "DynamicLossScale FixedLossScale LossScale "
    "MixedPrecisionLossScaleOptimizer disable_mixed_precision_graph_rewrite "
    "enable_mixed_precision_graph_rewrite"
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api.train.experimental", _HOMES)
