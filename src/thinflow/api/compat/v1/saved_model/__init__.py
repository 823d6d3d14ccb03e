"""`tf.compat.v1.saved_model`: SavedModels written from a session, and loaded into one."""

import sys
from types import ModuleType

from thinflow.api.compat.v1._inheriting import inherit

_HOMES = {
    "._sessions": "Builder load simple_save",
    "._signatures": "MethodNameUpdater build_signature_def build_tensor_info "
    "classification_signature_def get_tensor_from_tensor_info is_valid_signature "
    "predict_signature_def regression_signature_def",
    ".main_op": "main_op_with_restore",
}
_RENAMED = {
    "SavedModelBuilder": "compat.v1.saved_model.Builder",
    "load_v2": "saved_model.load",
    "maybe_saved_model_directory": "saved_model.contains_saved_model",
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api.saved_model", _HOMES, _RENAMED)

LEGACY_INIT_OP_KEY = "legacy_init_op"
MAIN_OP_KEY = "saved_model_main_op"

# TensorFlow also spreads these names over submodules, each of which is this one.
builder: ModuleType = sys.modules[__name__]
constants = loader = signature_constants = signature_def_utils = tag_constants = utils = builder
