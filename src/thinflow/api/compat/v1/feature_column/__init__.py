"""`tf.compat.v1.feature_column`. `tf.feature_column` is a part of it."""

from thinflow.api.compat.v1.feature_column._base import make_parse_example_spec
from thinflow.api.compat.v1.feature_column._categorical import (
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    categorical_column_with_vocabulary_list,
    crossed_column,
    sequence_categorical_column_with_hash_bucket,
    sequence_categorical_column_with_identity,
    sequence_categorical_column_with_vocabulary_file,
    sequence_categorical_column_with_vocabulary_list,
    weighted_categorical_column,
)
from thinflow.api.compat.v1.feature_column._categorical import (
    older_column_with_vocabulary_file as categorical_column_with_vocabulary_file,
)
from thinflow.api.compat.v1.feature_column._dense import (
    bucketized_column,
    embedding_column,
    indicator_column,
    numeric_column,
    sequence_numeric_column,
    shared_embedding_columns,
)
from thinflow.api.compat.v1.feature_column._models import input_layer, linear_model

__all__ = ["bucketized_column", "categorical_column_with_hash_bucket", "crossed_column"]
__all__ += ["categorical_column_with_identity", "categorical_column_with_vocabulary_file"]
__all__ += ["categorical_column_with_vocabulary_list", "embedding_column", "indicator_column"]
__all__ += ["input_layer", "linear_model", "make_parse_example_spec", "numeric_column"]
__all__ += ["sequence_categorical_column_with_hash_bucket", "sequence_numeric_column"]
__all__ += ["sequence_categorical_column_with_identity", "shared_embedding_columns"]
__all__ += ["sequence_categorical_column_with_vocabulary_file", "weighted_categorical_column"]
__all__ += ["sequence_categorical_column_with_vocabulary_list"]
