"""`tensorflow.core.*.*_pb2`: the generated modules from which model tools import messages."""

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

ROWS = {
    f"core.{package}.{module}_pb2": {names: "formats.protos:"}
    for package, modules in _PACKAGES.items()
    for module, names in modules.items()
}
