"""`tf.tpu.experimental.embedding`, whose classes TensorFlow Recommenders imports."""

from thinflow.api._unsupported import unsupported

_NAMES = (
    "Adagrad AdagradMomentum Adam FTRL FeatureConfig SGD SparseCoreEmbeddingConfig TPUEmbedding "
    "TPUEmbeddingForServing TPUEmbeddingV0 TPUEmbeddingV2 TableConfig serving_embedding_lookup"
)
globals().update((name, unsupported(name, "TPUs")) for name in _NAMES.split())
