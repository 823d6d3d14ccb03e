"""`tf.compat.v1.math`."""

from thinflow.api.compat.v1._adapting import namespace

_REDUCTION = "input_tensor axis keepdims name reduction_indices>axis keep_dims>keepdims"
_NAMES = {
    "reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod "
    "reduce_sum": f"math. {_REDUCTION}",
    "argmax argmin": "math. input axis name dimension>axis output_type",
    "bincount": "math. arr weights minlength maxlength dtype",
    "confusion_matrix": "math. labels predictions num_classes dtype name weights",
    "count_nonzero": "math. input_tensor>input axis keepdims dtype name reduction_indices>axis "
    "keep_dims>keepdims input",
    "in_top_k": "math. predictions targets k name",
    "log_softmax softmax": "nn. logits axis name dim>axis",
}

__getattr__, __dir__ = namespace(__name__, "math", _NAMES)
