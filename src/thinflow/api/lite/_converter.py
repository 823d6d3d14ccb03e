"""`TFLiteConverter` and its settings."""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes, nest
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.type_spec import TensorSpec
from thinflow.core.types import Array, DTypeLike
from thinflow.mobile import conversion, quantization
from thinflow.mobile.lowering import Signature
from thinflow.persistence.loading import load
from thinflow.tracing.concrete import ConcreteFunction
from thinflow.tracing.function import Function

_DEFAULT_KEY = "serving_default"


class Optimize(enum.Enum):
    """What `TFLiteConverter.optimizations` may hold. The first three all mean quantization."""

    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"
    EXPERIMENTAL_SPARSITY = "EXPERIMENTAL_SPARSITY"

    def __str__(self) -> str:
        return str(self.value)


class OpsSet(enum.Enum):
    """The kinds of operator that a model is allowed to use."""

    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )
    EXPERIMENTAL_STABLEHLO_OPS = "EXPERIMENTAL_STABLEHLO_OPS"

    def __str__(self) -> str:
        return str(self.value)


_INT16 = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


class RepresentativeDataset:
    """Typical inputs, from which the ranges of a model's activations are measured."""

    def __init__(self, input_gen: Callable[[], Iterable[Any]]) -> None:
        self.input_gen = input_gen


class TargetSpec:
    """What the device that will run a model supports."""

    def __init__(
        self,
        supported_ops: Collection[OpsSet] | None = None,
        supported_types: Collection[DTypeLike] | None = None,
        experimental_select_user_tf_ops: Collection[str] | None = None,
        experimental_supported_backends: Collection[str] | None = None,
    ) -> None:
        self.supported_ops = {OpsSet.TFLITE_BUILTINS} if supported_ops is None else supported_ops
        self.supported_types = supported_types or set()
        self.experimental_select_user_tf_ops = experimental_select_user_tf_ops or set()
        self.experimental_supported_backends = experimental_supported_backends or set()


def _signature(key: str, function: ConcreteFunction) -> Signature:
    graph, outputs = function.graph, function._output_specs
    names = [f"output_{index}" for index in range(len(graph.outputs))]
    if isinstance(outputs, Mapping) and len(outputs) == len(names):
        names = list(map(str, nest.sorted_keys(outputs)))
    return Signature(key, graph, function._arg_keywords, names)


def _keras_inputs(model: Any) -> Any:
    """The nest of specs that a Keras model is called with. Its batch size is left open."""
    inputs = getattr(model, "_inputs_struct", getattr(model, "inputs", None))
    if inputs is not None:
        inputs = inputs[0] if type(inputs) is list and len(inputs) == 1 else inputs
        return nest.map_structure(lambda x: TensorSpec(x.shape, x.dtype, x.name), inputs)
    # Keras 2 remembers the specs of a subclassed model's first call, and Keras 3 only its shapes.
    if saved := hasattr(model, "save_spec") and model.save_spec():
        return saved[0][0]
    shapes = list((getattr(model, "_build_shapes_dict", None) or {}).values())
    if len(shapes) == 1 and all(isinstance(size, int | None) for size in shapes[0]):
        return TensorSpec([None, *shapes[0][1:]], model.input_dtype or dtypes.float32, "inputs")
    raise ValueError(
        "The model's inputs are not known. Call it once, or convert a tf.function that calls it "
        "with TFLiteConverter.from_concrete_functions."
    )


class TFLiteConverter:
    """Converts functions to a LiteRT model. Set its attributes, and then call `convert`."""

    def __init__(self, funcs: Sequence[ConcreteFunction], trackable_obj: object = None) -> None:
        """`trackable_obj` only has to keep the functions' variables alive."""
        for function in funcs:
            if not isinstance(function, ConcreteFunction):
                raise ValueError(
                    f"Expected concrete functions, but got a {type(function).__name__}. A "
                    "tf.function gives one with get_concrete_function."
                )
        keys = [_DEFAULT_KEY] if len(funcs) == 1 else [each.graph.name for each in funcs]
        if len(set(keys)) != len(keys) or not keys:
            raise ValueError(f"Expected functions with different names, but got {keys}.")
        self._functions, self._owner = dict(zip(keys, funcs, strict=True)), trackable_obj
        self.optimizations: Collection[Optimize] = set()
        self.representative_dataset: Any = None
        self.target_spec = TargetSpec()
        self.inference_input_type: DTypeLike = dtypes.float32
        self.inference_output_type: DTypeLike = dtypes.float32
        self.allow_custom_ops = False

    @classmethod
    def from_concrete_functions(
        cls, funcs: Sequence[ConcreteFunction], trackable_obj: object = None
    ) -> TFLiteConverter:
        """One function becomes the default signature, and several go by their names."""
        return cls(funcs, trackable_obj)

    @classmethod
    def from_keras_model(cls, model: Any) -> TFLiteConverter:
        """A converter for the model as it predicts."""
        structure = _keras_inputs(model)
        specs = nest.flatten(structure)

        def call(*inputs: Any) -> Any:
            return model(nest.pack_sequence_as(structure, list(inputs)), training=False)

        function = Function(call, input_signature=specs).get_concrete_function()
        pairs = zip(specs, function._arg_keywords, strict=True)
        function._arg_keywords = [spec.name or name for spec, name in pairs]
        return cls([function], model)

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: str,
        signature_keys: Sequence[str] | None = None,
        tags: Collection[str] | None = None,
    ) -> TFLiteConverter:
        """A converter for some signatures of a SavedModel, by default for all."""
        model = load(saved_model_dir, {"serve"} if tags is None else tags)
        keys = list(signature_keys or model.signatures)
        if not keys or not set(keys) <= set(model.signatures):
            raise ValueError(
                f"Cannot convert the signatures {keys}. The model has {list(model.signatures)}."
            )
        converter = cls([model.signatures[keys[0]]], model)
        converter._functions = {key: model.signatures[key] for key in keys}
        return converter

    def convert(self) -> bytes:
        """The content of a `.tflite` file."""
        ops = {OpsSet(each) for each in self.target_spec.supported_ops}
        wishes = {Optimize(each) for each in self.optimizations or ()}
        types = set(map(as_dtype, self.target_spec.supported_types))
        ends = [as_dtype(each) for each in (self.inference_input_type, self.inference_output_type)]
        for unsupported in (wishes | ops) & {
            Optimize.EXPERIMENTAL_SPARSITY,
            OpsSet.EXPERIMENTAL_STABLEHLO_OPS,
        }:
            raise NotImplementedError(f"TFLiteConverter does not support {unsupported}.")
        asks_integers = bool(ops & {OpsSet.TFLITE_BUILTINS_INT8, _INT16})
        if asks_integers and self.representative_dataset is None:
            raise ValueError("Full integer quantization needs a `representative_dataset`.")
        if asks_integers and dtypes.float16 in types:
            raise ValueError("A model cannot have both integer operators and float16 weights.")
        calibrates = self.representative_dataset is not None and dtypes.float16 not in types
        bits = 0 if not (calibrates and (wishes or asks_integers)) else 16 if _INT16 in ops else 8
        _check_ends(ends, bits)
        signatures = [_signature(*item) for item in self._functions.items()]
        model = conversion.convert(signatures)
        if bits:
            model = quantization.in_integers(model, self._samples(signatures), bits, *ends)
            if asks_integers and ops.isdisjoint({OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS}):
                quantization.require_no_floats(model)
        elif wishes and dtypes.float16 in types:
            model = quantization.with_half_weights(model)
        elif wishes:
            model = quantization.with_integer_weights(model)
        return model

    def _samples(self, signatures: Sequence[Signature]) -> quantization.Samples:
        """A sample is a list of inputs or a dict of them, or a signature's key and such a dict."""
        by_key, found = {each.key: each for each in signatures}, collections.defaultdict(list)
        source = self.representative_dataset
        for sample in getattr(source, "input_gen", source)():
            keyed = isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[0], str)
            if not keyed and len(signatures) > 1:
                raise ValueError("With several signatures, a sample is a key and a dict of inputs.")
            signature, inputs = (by_key[sample[0]], sample[1]) if keyed else (signatures[0], sample)
            found[signature.key].append(_named_arrays(signature, inputs))
        if missing := by_key.keys() - found.keys():
            raise ValueError(f"The representative_dataset has no sample for {sorted(missing)}.")
        return found


def _named_arrays(signature: Signature, inputs: Any) -> dict[str, Array]:
    if isinstance(inputs, Mapping) and inputs.keys() == set(signature.inputs):
        inputs = [inputs[name] for name in signature.inputs]
    if isinstance(inputs, Mapping) or len(inputs) != len(signature.inputs):
        raise ValueError(f"A sample must be a list or a dict of the inputs {signature.inputs}.")
    arrays = {}
    for name, value, tensor in zip(
        signature.inputs, inputs, signature.graph.parameters, strict=True
    ):
        arrays[name] = np.asarray(value, tensor.dtype.numpy)
        if not tensor.shape.is_compatible_with(arrays[name].shape):
            raise ValueError(
                f"A sample of {name!r} has shape {arrays[name].shape}, not {tensor.shape}."
            )
    return arrays


def _check_ends(ends: Sequence[DType], bits: int) -> None:
    integers = {0: [], 8: [dtypes.int8, dtypes.uint8], 16: [dtypes.int16]}[bits]
    if not set(ends) <= {dtypes.float32, *integers}:
        names = " or ".join(dtype.name for dtype in (dtypes.float32, *integers))
        advice = "" if bits else " Integers need `optimizations` and a `representative_dataset`."
        raise ValueError(f"inference_input_type and inference_output_type must be {names}.{advice}")
