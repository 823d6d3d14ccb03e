"""Takes lowered functions through LiteRT's converter, to the bytes of a `.tflite` file."""

from __future__ import annotations

import re
from collections.abc import Sequence

from thinflow.compiler.ir import Origin
from thinflow.mobile.lowering import Signature, refusal, signature_text
from thinflow.mobile.packages import litert


def convert(signatures: Sequence[Signature]) -> bytes:
    """A model with these signatures, in floats."""
    converter, mlir = (
        litert("litert_converter.converter_api_ext"),
        litert("litert_converter.mlir.ir"),
    )
    origins: list[Origin] = [None]
    texts = [signature_text(signature, origins) for signature in signatures]
    with mlir.Context() as context, mlir.Location.unknown():
        converter.prepare_mlir_context(context)
        complaints: list[tuple[str, str]] = []

        def note(diagnostic: object) -> bool:
            if diagnostic.severity == mlir.DiagnosticSeverity.ERROR:  # type: ignore[attr-defined]
                complaints.append((str(diagnostic.location), diagnostic.message))  # type: ignore[attr-defined]
            return True

        modules = list(map(mlir.Module.parse, texts))
        for module, signature in zip(modules, signatures, strict=True):
            converter.set_signature(
                module.operation, signature.key, signature.inputs, signature.outputs
            )
        # The converter's own way to merge modules refuses a function that must not be inlined.
        module = modules[0]
        for function in [each for other in modules[1:] for each in other.body.operations]:
            module.body.append(function)
        handler = context.attach_diagnostic_handler(note)
        try:
            passes = litert("litert_converter.mlir.passmanager").PassManager
            converter.run_convert_to_tfl_passes(module, passes(), converter.ConvertToTFLConfig())
            return converter.export_flatbuffer_to_bytes(module.operation)
        except (RuntimeError, ValueError, mlir.MLIRError) as error:
            place, message = complaints[0] if complaints else (str(error), str(error))
            found = re.search(r"#(\d+)", place)
            raise refusal(origins[int(found[1])] if found else None, message) from None
        finally:
            handler.detach()
