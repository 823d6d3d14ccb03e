"""`tf.saved_model`: models as folders that any TensorFlow can load."""

from typing import Any

from thinflow.core.asset import Asset
from thinflow.formats.filesystem import Path
from thinflow.persistence import model_files
from thinflow.persistence.loading import load
from thinflow.persistence.options import LoadOptions, SaveOptions

ASSETS_DIRECTORY = "assets"
ASSETS_KEY = "saved_model_assets"
CLASSIFY_INPUTS = PREDICT_INPUTS = REGRESS_INPUTS = "inputs"
CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
CLASSIFY_OUTPUT_CLASSES = "classes"
CLASSIFY_OUTPUT_SCORES = "scores"
DEBUG_DIRECTORY = "debug"
DEBUG_INFO_FILENAME_PB = "saved_model_debug_info.pb"
DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
GPU = "gpu"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"
PREDICT_OUTPUTS = REGRESS_OUTPUTS = "outputs"
REGRESS_METHOD_NAME = "tensorflow/serving/regress"
SAVED_MODEL_FILENAME_PB = model_files.BINARY
SAVED_MODEL_FILENAME_PBTXT = model_files.TEXT
SAVED_MODEL_SCHEMA_VERSION = 1
SERVING = "serve"
TPU = "tpu"
TRAINING = "train"
VARIABLES_DIRECTORY = VARIABLES_FILENAME = model_files.VARIABLES


def contains_saved_model(export_dir: Path) -> bool:
    """Whether the folder has the file that a SavedModel is known by."""
    return model_files.message_path(export_dir) is not None


def save(
    obj: Any, export_dir: Path, signatures: Any = None, options: SaveOptions | None = None
) -> None:
    """Writes an object with its functions, variables and assets.

    `signatures` is a function, or a dict of them by key, for callers in other languages.
    """
    # A program that only loads does not wait for this import.
    from thinflow.persistence import saving

    saving.save(obj, export_dir, signatures, options or SaveOptions())


__all__ = ["Asset", "LoadOptions", "SaveOptions", "contains_saved_model", "load", "save"]
__all__ += [name for name in dir() if name.isupper()]
