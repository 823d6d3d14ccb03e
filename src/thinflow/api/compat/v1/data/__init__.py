"""`tf.compat.v1.data`: datasets that make iterators, and iterators that live in a session."""

from thinflow.api.compat.v1._inheriting import inherit

_HOMES = {
    "._datasets": "Dataset FixedLengthRecordDataset TFRecordDataset TextLineDataset",
    "._iterators": "Iterator get_output_classes get_output_shapes get_output_types "
    "make_initializable_iterator make_one_shot_iterator",
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api.data", _HOMES)
