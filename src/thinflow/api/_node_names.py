"""The names that TensorFlow's functions of several ops give to their results in a graph."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable

from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.overloads import Arguments, Keywords, Naming
from thinflow.core.scopes import name_scope
from thinflow.core.tensor import SymbolicTensor

# For each function, its results' nodes. The first step of a path is the function's scope, which
# a `name` argument replaces.
_RESULTS: dict[str, str] = {
    "argsort": "argsort/TopKV2",
    "atrous_conv2d": "convolution/BatchToSpaceND",
    "batch_normalization": "batchnorm/add_1",
    "boolean_mask": "boolean_mask/GatherV2",
    "categorical": "categorical/Multinomial",
    "clip_by_global_norm": "clip_by_global_norm/clip_by_global_norm/_0",
    "clip_by_norm": "clip_by_norm",
    "clip_by_value": "clip_by_value",
    "confusion_matrix": "confusion_matrix/ScatterNd",
    "conv1d": "conv1d/Squeeze",
    "conv2d_transpose": "conv2d_transpose",
    "convolution": "convolution",
    "count_nonzero": "count_nonzero/Sum",
    "crelu": "CRelu/Relu",
    "depthwise_conv2d": "depthwise",
    "divide_no_nan": "div_no_nan",
    "dropout": "dropout/SelectV2",
    "einsum": "einsum/Einsum",
    "embedding_lookup": "embedding_lookup/Identity",
    "eye": "eye/diag",
    "floordiv": "floordiv",
    "gather_nd": "GatherNd",
    "global_norm": "global_norm/global_norm",
    "image.convert_image_dtype": "convert_image",
    "image.crop_to_bounding_box": "crop_to_bounding_box/Slice",
    "image.flip_left_right": "flip_left_right/ReverseV2",
    "image.non_max_suppression": "non_max_suppression/NonMaxSuppressionV3",
    "image.per_image_standardization": "per_image_standardization",
    "image.random_crop": "random_crop",
    "image.rgb_to_grayscale": "rgb_to_grayscale",
    "in_top_k": "in_top_k/InTopKV2",
    "l2_normalize": "l2_normalize",
    "linspace": "linspace/Slice",
    "log_sigmoid": "LogSigmoid",
    "matrix_transpose": "matrix_transpose/transpose",
    "matvec": "MatVec/Squeeze",
    "max_pool": "MaxPool",
    "max_pool2d": "MaxPool2d",
    "meshgrid": "meshgrid/mul meshgrid/mul_1",
    "moments": "moments/Squeeze moments/Squeeze_1",
    "multinomial": "multinomial/Multinomial",
    "norm": "norm/Squeeze",
    "normal": "random_normal",
    "one_hot": "one_hot",
    "random_crop": "random_crop",
    "random_normal": "random_normal",
    "random_uniform": "random_uniform",
    "reduce_logsumexp": "ReduceLogSumExp",
    "reduce_std": "reduce_std/Sqrt",
    "reduce_variance": "reduce_variance/Mean_1",
    "repeat": "Repeat/Reshape_1",
    "saturate_cast": "saturate_cast",
    "separable_conv2d": "separable_conv2d",
    "sequence_mask": "SequenceMask/Less",
    "sigmoid_cross_entropy_with_logits": "logistic_loss",
    "softmax_cross_entropy_with_logits": "softmax_cross_entropy_with_logits_sg/Reshape_2",
    "softmax_cross_entropy_with_logits_v2": "softmax_cross_entropy_with_logits/Reshape_2",
    "sort": "sort/Neg_1",
    "sparse_softmax_cross_entropy_with_logits": (
        "SparseSoftmaxCrossEntropyWithLogits/SparseSoftmaxCrossEntropyWithLogits"
    ),
    "tensordot": "Tensordot/MatMul",
    "trace": "Trace",
    "truediv": "truediv",
    "truncated_normal": "truncated_normal",
    "uniform": "random_uniform",
    "unsorted_segment_mean": "UnsortedSegmentMean/truediv",
    "weighted_cross_entropy_with_logits": "logistic_loss",
    "zero_fraction": "zero_fraction/fraction",
}
# These name both their scope and their result by their `name` argument.
_NAMED_TWICE = ("in_top_k", "SparseSoftmaxCrossEntropyWithLogits")
# Their functions are also `tf`'s own, or were so in TensorFlow 1.
_TOP_LEVEL = ("linalg", "math", "nn", "random")


def naming_of(module: str, name: str) -> Naming | None:
    """What names the nodes of the function that `module` offers, unless its op's name is right."""
    if name == "convert_to_tensor":
        return _keeping_its_name
    namespace = module.replace(".compat.v1", "").removeprefix("thinflow.api").split(".")[1:2]
    is_own = namespace and namespace[0] not in _TOP_LEVEL and namespace[0][0] != "_"
    paths = _RESULTS.get(f"{namespace[0]}.{name}" if is_own else name)
    return functools.partial(_in_scope, paths.split()) if paths else None


def _keeping_its_name(
    function: Callable[..., object], arguments: Arguments, keywords: Keywords
) -> object:
    result = function(*arguments, **keywords)
    context.graph.conversions.clear()
    return result


@functools.cache
def _name_parameter(function: Callable[..., object]) -> tuple[str, int]:
    """What the parameter that names the scope is called, and where it comes if it has a place."""
    parameters = inspect.signature(function).parameters
    label = "scope" if "scope" in parameters else "name"
    has_place = label in parameters and parameters[label].kind != inspect.Parameter.KEYWORD_ONLY
    return label, list(parameters).index(label) if has_place else sys.maxsize


def _in_scope(
    paths: list[str], function: Callable[..., object], arguments: Arguments, keywords: Keywords
) -> object:
    graph, (label, place) = context.graph, _name_parameter(function)
    given = arguments[place] if place < len(arguments) else keywords.get(label)
    start, default = len(graph.nodes), paths[0].partition("/")[0]
    with name_scope(given if isinstance(given, str) and given else default) as scope:
        result = function(*arguments, **keywords)
    made = set(graph.nodes[start:])
    graph.conversions.clear()
    for tensor, path in zip(nest.flatten(result), paths, strict=False):
        if isinstance(tensor, SymbolicTensor) and tensor.op in made:
            made.remove(tensor.op)
            twice = given and default in _NAMED_TWICE
            name = f"{scope}{given}" if twice else scope[:-1] + path[len(default) :]
            graph.rename(tensor.op, name, exactly=graph._by_name.get(name) in (None, *made))
    return result
