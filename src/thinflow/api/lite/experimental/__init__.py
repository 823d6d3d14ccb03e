"""`tf.lite.experimental`: delegates, and reports on a model."""

from typing import Any

from thinflow.api._namespaces import load_namespace
from thinflow.api.lite.experimental import authoring
from thinflow.formats import filesystem
from thinflow.mobile.packages import litert

__all__ = ["Analyzer", "OpResolverType", "authoring", "load_delegate"]


class Analyzer:
    """Describes a `.tflite` model."""

    @staticmethod
    def analyze(
        model_path: str | None = None,
        model_content: bytes | None = None,
        gpu_compatibility: bool = False,
    ) -> None:
        """Prints the model's operators, tensors and signatures, and what a GPU cannot run."""
        if not model_content and not model_path:
            raise ValueError("Give either `model_path` or `model_content`.")
        content = model_content or filesystem.read_bytes(str(model_path))
        analyzer = litert("ai_edge_litert._pywrap_analyzer_wrapper")
        print(f"=== {model_path or 'TFLite ModelAnalyzer'} ===\n")
        print(analyzer.ModelAnalyzer(content, False, gpu_compatibility))


def __getattr__(name: str) -> Any:
    if name in ("OpResolverType", "load_delegate"):
        return getattr(litert("ai_edge_litert.interpreter"), name)
    return load_namespace(__name__, name)
