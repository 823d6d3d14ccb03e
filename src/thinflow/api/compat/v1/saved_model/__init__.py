"""`tf.compat.v1.saved_model`: SavedModels written from a session, and loaded into one."""

import sys
from types import ModuleType

from thinflow.api.compat.v1._adapting import namespace

_HERE = "api.compat.v1.saved_model"
_NAMES = {
    "Builder load simple_save": f"{_HERE}._sessions:",
    "SavedModelBuilder": f"{_HERE}._sessions:Builder",
    "build_signature_def build_tensor_info classification_signature_def "
    "get_tensor_from_tensor_info predict_signature_def "
    "regression_signature_def": f"{_HERE}._signatures:",
    "load_v2": "saved_model.load",
    "maybe_saved_model_directory": "saved_model.contains_saved_model",
}

__getattr__, __dir__ = namespace(__name__, "saved_model", _NAMES)

LEGACY_INIT_OP_KEY = "legacy_init_op"
MAIN_OP_KEY = "saved_model_main_op"

# TensorFlow also spreads these names over submodules, each of which is this one.
builder: ModuleType = sys.modules[__name__]
constants = loader = signature_constants = signature_def_utils = tag_constants = utils = builder
