"""`tf.feature_column`, which is TensorFlow 1's without the functions that make variables."""

from thinflow.api.compat.v1 import feature_column as _older
from thinflow.api.compat.v1.feature_column import _categorical, _dense

_ONLY_OLDER = ("input_layer", "linear_model", "shared_embedding_columns")
_MEMBERS = {name: getattr(_older, name) for name in _older.__all__ if name not in _ONLY_OLDER} | {
    "categorical_column_with_vocabulary_file": _categorical.categorical_column_with_vocabulary_file,
    "shared_embeddings": _dense.shared_embeddings,
}

__all__ = sorted(_MEMBERS)
globals().update(_MEMBERS)
