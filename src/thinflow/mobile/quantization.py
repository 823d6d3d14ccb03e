"""Makes a converted model smaller, with LiteRT's quantizer."""

from __future__ import annotations

import contextlib
import copy
import io
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.types import Array
from thinflow.mobile.packages import ConverterError, litert

Samples = Mapping[str, Iterable[Mapping[str, Array]]]
"""For each signature, typical inputs by name."""

# Below this many elements a weight stays float32, since its scales would take what is saved.
_FEWEST_QUANTIZED = 1024
_WITH_WEIGHTS = "FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D CONV_2D_TRANSPOSE EMBEDDING_LOOKUP"


def _quantizer(model: bytes, recipe: list[dict[str, Any]] | None = None) -> Any:
    return litert("ai_edge_quantizer.quantizer").Quantizer(bytearray(model), recipe)


def _quantized(quantizer: Any, ranges: Any = None) -> bytes:
    result = quantizer.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
    return bytes(result.quantized_model)


def with_half_weights(model: bytes) -> bytes:
    """The model with its layers' weights stored as float16."""
    weights = {"num_bits": 16, "dtype": "FLOAT"}
    how = {
        "weight_tensor_config": weights,
        "compute_precision": "FLOAT",
        "explicit_dequantize": True,
    }
    rule = {"regex": ".*", "algorithm_key": "float_casting", "op_config": how}
    return _quantized(
        _quantizer(model, [{**rule, "operation": op} for op in _WITH_WEIGHTS.split()])
    )


def with_integer_weights(model: bytes) -> bytes:
    """The model with int8 weights, whose layers quantize their inputs as they run."""
    recipe = litert("ai_edge_quantizer.recipe").dynamic_wi8_afp32()
    for rule in recipe:
        rule["op_config"]["min_weight_elements"] = _FEWEST_QUANTIZED
    return _quantized(_quantizer(model, recipe))


def in_integers(
    model: bytes, samples: Samples, bits: int, input_type: DType, output_type: DType
) -> bytes:
    """The model with int8 weights, and activations of `bits` bits in the samples' ranges."""
    quantizer = _quantizer(model)
    quantizer.add_static_config(".*", "*", activation_num_bits=bits, weight_num_bits=8)
    for end, dtype in (("INPUT", input_type), ("OUTPUT", output_type)):
        if dtype is dtypes.float32:
            quantizer.update_quantization_recipe(".*", end, algorithm_key="no_quantize")
    # Its default is a moving average of each sample's range, which would clip the others.
    extremes = litert("ai_edge_quantizer.utils.qsv_utils").min_max_update
    # It also draws a progress bar, and warns of the way in which it uses the interpreter.
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        calibrator = litert("ai_edge_quantizer.calibrator").Calibrator(
            bytearray(model), num_threads=1, qsv_update_func=extremes
        )
        calibrator.calibrate(samples, quantizer._recipe_manager)
        if ranges := calibrator.get_model_qsvs():
            for bounds in ranges.values():
                # A layer that is always 0 would get a scale too small for any kernel to accept.
                if bounds and not bounds["min"].any() and not bounds["max"].any():
                    bounds["max"] = bounds["max"] + 1
            model = _quantized(quantizer, ranges)
    files = litert("ai_edge_litert.tools.flatbuffer_utils")
    parsed = files.read_model_from_bytearray(bytearray(model))
    _reopen_sizes(parsed)
    if dtypes.uint8 in (input_type, output_type):
        _make_ends_unsigned(parsed, input_type is dtypes.uint8, output_type is dtypes.uint8)
    return bytes(files.convert_object_to_bytearray(parsed))


def _reopen_sizes(model: Any) -> None:
    """The tensors that the quantizer adds do not say which of their sizes are open."""
    files = litert("ai_edge_litert.tools.flatbuffer_utils")
    for graph in model.subgraphs:
        for operator in graph.operators:
            if files.opcode_to_name(model, operator.opcodeIndex) in ("QUANTIZE", "DEQUANTIZE"):
                source = graph.tensors[operator.inputs[0]]
                result = graph.tensors[operator.outputs[0]]
                if result.shapeSignature is None:
                    result.shapeSignature = source.shapeSignature


def _make_ends_unsigned(model: Any, inputs: bool, outputs: bool) -> None:
    """Adds an operator that shifts each int8 input or output to uint8."""
    schema = _schema()
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.QUANTIZE
    model.operatorCodes.append(code)
    for signature in model.signatureDefs:
        graph = model.subgraphs[signature.subgraphIndex]
        for side in ("inputs",) * inputs + ("outputs",) * outputs:
            for entry in getattr(signature, side):
                inner, outer = entry.tensorIndex, len(graph.tensors)
                if graph.tensors[inner].type != schema.TensorType.INT8:
                    continue
                tensor = copy.deepcopy(graph.tensors[inner])
                tensor.type = schema.TensorType.UINT8
                tensor.quantization.zeroPoint = [
                    int(z) + 128 for z in tensor.quantization.zeroPoint
                ]
                graph.tensors[inner].name += b"_int8"
                graph.tensors.append(tensor)
                shift = schema.OperatorT()
                shift.opcodeIndex = len(model.operatorCodes) - 1
                shift.inputs, shift.outputs = ([outer], [inner])[:: 1 if side == "inputs" else -1]
                graph.operators.insert(0 if side == "inputs" else len(graph.operators), shift)
                setattr(graph, side, [outer if n == inner else n for n in getattr(graph, side)])
                entry.tensorIndex = outer


def _schema() -> Any:
    return litert("ai_edge_litert.schema_py_generated")


def require_no_floats(content: bytes) -> None:
    """Raises if an operator still computes in floats."""
    files = litert("ai_edge_litert.tools.flatbuffer_utils")
    model, real = files.read_model_from_bytearray(bytearray(content)), _schema().TensorType.FLOAT32
    names = {
        files.opcode_to_name(model, operator.opcodeIndex)
        for graph in model.subgraphs
        for operator in graph.operators
        if any(
            n >= 0 and graph.tensors[n].type == real for n in (*operator.inputs, *operator.outputs)
        )
    } - {"QUANTIZE", "DEQUANTIZE", "SHAPE"}
    if names:
        raise ConverterError(
            f"LiteRT's quantizer has no integer form for {', '.join(sorted(names))}. To leave them "
            "in floats, add tf.lite.OpsSet.TFLITE_BUILTINS to target_spec.supported_ops."
        )
