"""`tensorflow.core.*.*_pb2`: the generated modules from which model tools import messages."""

from types import ModuleType
from typing import Any

from thinflow.formats import protos

# For each package, its modules without `_pb2`, and the messages and enums that each declares.
_PACKAGES = {
    "example": {
        "example": "Example SequenceExample",
        "feature": "BytesList FloatList Int64List Feature Features FeatureList FeatureLists",
    },
    "framework": {
        "allocation_description": "AllocationDescription",
        "attr_value": "AttrValue NameAttrList",
        "cost_graph": "CostGraphDef",
        "full_type": "FullTypeDef FullTypeId",
        "function": "FunctionDef FunctionDefLibrary GradientDef RegisteredGradient",
        "graph": "GraphDef",
        "graph_debug_info": "GraphDebugInfo",
        "node_def": "NodeDef",
        "op_def": "OpDef OpDeprecation OpList",
        "resource_handle": "ResourceHandleProto",
        "step_stats": "AllocationRecord AllocatorMemoryUsed DeviceStepStats MemoryStats "
        "NodeExecStats NodeOutput StepStats",
        "summary": "DataClass HistogramProto Summary SummaryDescription SummaryMetadata",
        "tensor": "TensorProto VariantTensorDataProto",
        "tensor_description": "TensorDescription",
        "tensor_shape": "TensorShapeProto",
        "tensor_slice": "TensorSliceProto",
        "types": "DataType SerializedDType",
        "variable": "SaveSliceInfoDef VariableAggregation VariableDef VariableSynchronization",
        "versions": "VersionDef",
    },
    "protobuf": {
        "cluster": "ClusterDef JobDef",
        "config": "CallableOptions ConfigProto GPUOptions GraphOptions OptimizerOptions "
        "RunMetadata RunOptions SessionMetadata TensorConnection ThreadPoolOptionProto",
        "control_flow": "CondContextDef ControlFlowContextDef ValuesDef WhileContextDef",
        "debug": "DebugOptions DebugTensorWatch",
        "fingerprint": "FingerprintDef",
        "meta_graph": "AssetFileDef CollectionDef MetaGraphDef SignatureDef TensorInfo",
        "queue_runner": "QueueRunnerDef",
        "rpc_options": "RPCOptions",
        "rewriter_config": "AutoParallelOptions RewriterConfig ScopedAllocatorOptions",
        "saved_model": "SavedModel",
        "saved_object_graph": "CapturedTensor FunctionSpec SaveableObject SavedAsset "
        "SavedBareConcreteFunction SavedConcreteFunction SavedConstant SavedFunction SavedObject "
        "SavedObjectGraph SavedResource SavedUserObject SavedVariable",
        "saver": "SaverDef",
        "struct": "BoundedTensorSpecProto DictValue ListValue NamedTupleValue NoneValue PairValue "
        "StructuredValue TensorSpecProto TupleValue TypeSpecProto",
        "tensor_bundle": "BundleEntryProto BundleHeaderProto",
        "trackable_object_graph": "RegisteredSaver TrackableObjectGraph",
        "verifier_config": "VerifierConfig",
    },
    "util": {
        "event": "Event LogMessage SessionLog SourceMetadata TaggedRunMetadata",
        "saved_tensor_slice": "SavedSlice SavedSliceMeta SavedTensorSliceMeta SavedTensorSlices",
    },
}


class _Package(ModuleType):
    """Makes each of its modules when it is first imported, which loads only that schema."""

    def __getattr__(self, name: str) -> ModuleType:
        modules = _PACKAGES[self.__name__.rpartition(".")[2]]
        if not name.endswith("_pb2") or name[:-4] not in modules:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module = ModuleType(f"{self.__name__}.{name}")
        for declared in modules[name[:-4]].split():
            member: Any = getattr(protos, declared)
            values = {} if isinstance(member, type) else dict(member.items())
            vars(module).update({declared: member, **values})
        return vars(self).setdefault(name, module)


example, framework, protobuf, util = (_Package(f"tensorflow.core.{name}") for name in _PACKAGES)
