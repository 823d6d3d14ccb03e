"""The rows of `tensorflow.python`, `tensorflow.compiler` and `tensorflow.tools`."""

_AUTOGRAPH = "!the parts of TensorFlow's AutoGraph"

_ROWS: dict[str, dict[str, str] | str] = {
    "autograph.converters.break_statements": {"transform": _AUTOGRAPH},
    "autograph.converters.continue_statements": {"transform": _AUTOGRAPH},
    "autograph.converters.return_statements": {"transform": _AUTOGRAPH},
    "autograph.core.converter": {"ConversionOptions ProgramContext": _AUTOGRAPH},
    "autograph.impl.api": {
        "do_not_convert": "tf.autograph.experimental.",
        "tf_convert": "shims.conversion:",
    },
    "autograph.pyct.anno": {"Basic Static getanno hasanno": _AUTOGRAPH},
    "autograph.pyct.common_transformers.anf": {"ASTEdgePattern transform": _AUTOGRAPH},
    "autograph.pyct.inspect_utils": {"getfutureimports": _AUTOGRAPH},
    "autograph.pyct.loader": {"load_ast": _AUTOGRAPH},
    "autograph.pyct.naming": {"Namer": _AUTOGRAPH},
    "autograph.pyct.parser": {"parse_entity": _AUTOGRAPH},
    "autograph.pyct.qual_names": {"QN resolve": _AUTOGRAPH},
    "autograph.pyct.static_analysis.activity": {"resolve": _AUTOGRAPH},
    "autograph.pyct.templates": {"replace replace_as_expression": _AUTOGRAPH},
    "autograph.pyct.transformer": {"Base Context EntityInfo": _AUTOGRAPH},
    "checkpoint.checkpoint": {
        "Checkpoint": "tf.train.",
        "add_variable gather_initializers list_objects": "shims.tracking:",
    },
    "client.device_lib": {"list_local_devices": "shims.eager:"},
    "data.experimental.ops.distribute": {"compute_batch_size": "shims.data:"},
    "data.ops.dataset_ops": {"Dataset DatasetV2": "tf.data.Dataset", "DatasetSpec": "tf.data."},
    "data.ops.from_generator_op": {"_GeneratorDataset": "shims.data:"},
    "data.ops.from_sparse_tensor_slices_op": {"_SparseTensorSliceDataset": "shims.data:"},
    "data.ops.from_tensor_slices_op": {"_TensorSliceDataset": "shims.data:"},
    "data.ops.from_tensors_op": {"_TensorDataset": "shims.data:"},
    "data.ops.iterator_ops": {"OwnedIterator": "tf.data.Iterator"},
    "data.ops.range_op": {"_RangeDataset": "shims.data:"},
    "data.util.nest": {"flatten": "shims.data:"},
    "data.util.structure": {"NoneTensorSpec": "core.type_spec:"},
    "distribute.cluster_resolver": {"SimpleClusterResolver": "!parameter servers"},
    "distribute.distribute_utils": {"cache_variable_reads": "shims.strategies:"},
    "distribute.input_lib": {"DistributedDataset": "tf.distribute."},
    "distribute.input_ops": {"auto_shard_dataset": "!sharding a dataset's graph"},
    "distribute.parallel_device.parallel_device": {"ParallelDevice": "distribution.parallel:"},
    "distribute.values": {"DistributedValues Mirrored PerReplica": "distribution.values:"},
    "eager.backprop": {"GradientTape": "tf.", "record_gradient": "shims.graphs:"},
    "eager.cancellation": {"CancellationManager": "core.cancellation:"},
    "eager.context": {
        "executing_eagerly": "tf.",
        "async_wait executor_scope": "runtime.devices.executors:",
        "_reset_context context eager_mode ensure_initialized get_config get_device_name "
        "graph_mode is_async": "shims.eager:",
    },
    "eager.def_function": {"Function": "tracing.function:", "function": "tf."},
    "eager.execute": {"record_gradient": "shims.graphs:"},
    "eager.executor": {"Executor": "runtime.devices.executors:", "new_executor": "shims.eager:"},
    "eager.monitoring": {
        "BoolGauge BoolGaugeCell Buckets Counter CounterCell ExponentialBuckets IntGauge "
        "IntGaugeCell Metric MonitoredTimer Sampler SamplerCell StringGauge StringGaugeCell "
        "monitored_timer": "runtime.monitoring:"
    },
    "eager.test": {"TestCase main": "tf.test."},
    "framework.c_api_util": {"ApiDefMap": "shims.freezing:"},
    "framework.composite_tensor": {"CompositeTensor": "core.composite_tensor:"},
    "framework.config": {
        "disable_op_determinism enable_op_determinism is_op_determinism_enabled": (
            "api.config._switches:"
        )
    },
    "framework.constant_op": {"constant": "tf."},
    "framework.convert_to_constants": {
        "convert_variables_to_constants": "tf.compat.v1.graph_util.",
        "_FunctionConverterData _FunctionConverterDataInEager": (
            "shims.freezing:_FunctionConverterData"
        ),
        "_FunctionConverterDataInGraph": "!freezing a function with a session's variables",
        "_replace_variables_by_constants": "shims.freezing:",
        "convert_variables_to_constants_v2 convert_variables_to_constants_v2_as_graph": (
            "shims.freezing:"
        ),
    },
    "framework.load_library": {
        "load_library load_op_library": "tf.",
        "load_pluggable_device_library": "tf.load_library",
        "register_filesystem_plugin": "tf.experimental.",
    },
    "framework.dtypes": {
        "DType as_dtype bfloat16 bool complex64 complex128 double float16 float32 float64 half "
        "int8 int16 int32 int64 resource string uint8 uint16 uint32 uint64 variant": "tf."
    },
    "framework.errors": "python.framework.errors_impl",
    "framework.errors_impl": {
        "AbortedError AlreadyExistsError CancelledError DataLossError DeadlineExceededError "
        "FailedPreconditionError InternalError InvalidArgumentError NotFoundError OpError "
        "OperatorNotAllowedInGraphError OutOfRangeError PermissionDeniedError "
        "ResourceExhaustedError UnauthenticatedError UnavailableError UnimplementedError "
        "UnknownError": "tf.errors."
    },
    "framework.extension_type": {"BatchableExtensionType ExtensionType": "tf.experimental."},
    "framework.func_graph": {"FuncGraph": "shims.graphs:"},
    "framework.function_def_to_graph": {"function_def_to_graph": "shims.freezing:"},
    "framework.indexed_slices": {"IndexedSlices": "tf."},
    "framework.ops": {
        "Graph Operation RegisterGradient control_dependencies init_scope inside_function": "tf.",
        "GraphKeys add_to_collection colocate_with convert_to_tensor device "
        "disable_eager_execution enable_eager_execution executing_eagerly_outside_functions "
        "get_collection get_default_graph reset_default_graph": "tf.compat.v1.",
        "EagerTensor SymbolicTensor": "core.tensor:",
        "_gradient_registry": "shims.gradients:",
        "name_scope_v1": "tf.compat.v1.name_scope",
        "name_scope_v2": "tf.name_scope",
        "NullContextmanager convert_to_tensor_or_composite name_from_scope_name name_scope uid": (
            "shims.graphs:"
        ),
    },
    "framework.random_seed": {"set_seed": "tf.random."},
    "framework.smart_cond": {"smart_cond smart_constant_value": "tracing.branches:"},
    "framework.sparse_tensor": {"SparseTensor SparseTensorSpec": "tf."},
    "framework.tensor": {"Tensor TensorSpec": "tf."},
    "framework.tensor_shape": {
        "Dimension TensorShape as_shape": "core.shapes:",
        "dimension_at_index dimension_value": "tf.compat.",
    },
    "framework.tensor_spec": {"BoundedTensorSpec DenseSpec TensorSpec": "core.type_spec:"},
    "framework.tensor_util": {
        "MakeNdarray": "tf.make_ndarray",
        "constant_value": "tf.get_static_value",
        "constant_value_as_shape try_evaluate_constant": "shims.graphs:",
        "is_tensor is_tf_type": "tf.is_tensor",
        "make_tensor_proto": "tf.",
    },
    "framework.test_util": {
        "TensorFlowTestCase": "tf.test.TestCase",
        "IsBuiltWithNvcc is_mlir_bridge_enabled is_xla_enabled": "shims.eager:is_off",
        "also_run_as_tf_function deprecated_graph_mode_only disable_cudnn_autotune "
        "disable_mlir_bridge disable_xla enable_control_flow_v2 enable_output_all_intermediates "
        "for_all_test_methods random_seed run_all_in_graph_and_eager_modes run_gpu_only "
        "run_in_graph_and_eager_modes run_v1_only run_v2_only with_control_flow_v2 "
        "assert_no_garbage_created assert_no_new_pyobjects_executing_eagerly "
        "assert_no_new_tensors": "shims.testing:",
        "run_deprecated_v1": "shims.testing:deprecated_graph_mode_only",
        "with_eager_op_as_function": "tf.test.",
    },
    "framework.type_spec": {
        "BatchableTypeSpec TypeSpec type_spec_from_value": "core.type_spec:",
        "register_type_spec_from_value_converter": "shims.structures:",
    },
    "framework.type_spec_registry": {
        "_NAME_TO_TYPE_SPEC _TYPE_SPEC_TO_NAME get_name lookup register": "core.type_spec:"
    },
    "grappler.tf_optimizer": {"OptimizeGraph": "shims.freezing:"},
    "keras.backend": {"get_graph": "shims.graphs:keras_graph"},
    "keras.saving.saving_utils": {"trace_model_call": "shims.freezing:"},
    "layers.utils": {"smart_cond": "tracing.branches:"},
    "lib.io.file_io": {"read_file_to_string write_string_to_file": "shims.files:"},
    "lib.io.tf_record": {
        "TFRecordOptions TFRecordWriter": "tf.io.",
        "tf_record_iterator": "shims.files:",
    },
    "module.module": {"Module": "tf."},
    "ops.array_ops": {"prevent_gradient": "shims.operations:"},
    "ops.clustering_ops": {"kmeans_plus_plus_initialization": "shims.operations:"},
    "ops.control_flow_case": {"_case_helper": "shims.operations:case_helper"},
    "ops.control_flow_ops": {"get_enclosing_xla_context": "shims.graphs:"},
    "ops.control_flow_util": {"ENABLE_CONTROL_FLOW_V2 GraphOrParentsInXlaContext": "shims.graphs:"},
    "ops.distributions.util": {"gen_new_seed": "shims.operations:"},
    "ops.gen_audio_ops": {"encode_wav": "tf.audio."},
    "ops.gen_resource_variable_ops": {"assign_variable_op": "shims.variables:"},
    "ops.gradients_impl": {"gradients": "tf.compat.v1."},
    "ops.gradients_util": {"AggregationMethod": "tf."},
    "ops.init_ops": {
        "Constant": "tf.compat.v1.initializers.constant",
        "GlorotNormal": "tf.compat.v1.initializers.glorot_normal",
        "GlorotUniform": "tf.compat.v1.initializers.glorot_uniform",
        "Identity": "tf.compat.v1.initializers.identity",
        "Ones": "tf.compat.v1.initializers.ones",
        "Orthogonal": "tf.compat.v1.initializers.orthogonal",
        "VarianceScaling": "tf.compat.v1.initializers.variance_scaling",
        "Zeros": "tf.compat.v1.initializers.zeros",
    },
    "ops.linalg.linear_operator": {
        "LinearOperator": "tf.linalg.",
        "make_composite_tensor": "shims.linear_operators:",
    },
    "ops.linalg.linear_operator_addition": {"add_operators": "shims.linear_operators:"},
    "ops.linalg.sparse.sparse_csr_matrix_ops": {
        "csr_sparse_matrix_to_sparse_tensor sparse_matrix_sparse_mat_mul "
        "sparse_tensor_to_csr_sparse_matrix": "shims.sparse_matrices:"
    },
    "ops.list_ops": {
        "empty_tensor_list tensor_list_concat_lists tensor_list_from_tensor tensor_list_gather "
        "tensor_list_length tensor_list_push_back_batch tensor_list_stack": "shims.lists:"
    },
    "ops.lookup_ops": {
        "LookupInterface": "api.lookup._base:",
        "StaticHashTable": "tf.lookup.",
        "hash_table_v2 lookup_table_export_v2": "shims.operations:",
    },
    "ops.losses.losses_impl": {"Reduction": "tf.compat.v1.losses."},
    "ops.math_ops": {"is_nan": "tf.math."},
    "ops.nn_ops": {"Convolution": "shims.operations:"},
    "ops.parallel_for.control_flow_ops": {"pfor": "shims.operations:", "vectorized_map": "tf."},
    "ops.ragged.ragged_map_ops": {"map_fn": "shims.operations:ragged_map_fn"},
    "ops.ragged.ragged_tensor": {"RaggedTensor RaggedTensorSpec": "tf."},
    "ops.ragged.ragged_util": {"assert_splits_match": "shims.operations:"},
    "ops.random_ops": {
        "random_normal random_uniform": "tf.compat.v1.",
        "parameterized_truncated_normal": "shims.operations:",
    },
    "ops.resource_variable_ops": {
        "BaseResourceVariable ResourceVariable": "tf.Variable",
        "VariableSpec": "tracing.patterns:",
        "is_resource_variable": "shims.variables:",
    },
    "ops.stateless_random_ops": {"stateless_random_uniform": "tf.random.stateless_uniform"},
    "ops.variable_scope": {
        "get_variable get_variable_scope variable_scope": "tf.compat.v1.",
        "variable_creator_scope": "tf.",
        "_get_default_variable_store with_variable_store": "api.compat.v1._stores:",
    },
    "ops.variables": {"Variable": "tf."},
    "platform.test": {"TestCase is_built_with_rocm main": "tf.test."},
    "platform.tf_logging": {
        "DEBUG ERROR FATAL INFO WARN debug error fatal get_verbosity info log log_every_n "
        "log_first_n log_if set_verbosity vlog warn warning": "tf.compat.v1.logging.",
        "get_logger": "tf.",
    },
    "pywrap_tfe": {"TF_ListPluggablePhysicalDevices": "shims.eager:pluggable_devices"},
    "saved_model.load": {"load": "tf.saved_model.", "load_partial": "shims.saved_models:"},
    "saved_model.model_utils.mode_keys": {"KerasModeKeys": "shims.training:"},
    "saved_model.nested_structure_coder": {"decode_proto encode_structure": "shims.saved_models:"},
    "saved_model.save": {"save": "tf.saved_model.", "save_and_return_nodes": "shims.saved_models:"},
    "summary.summary_iterator": {"summary_iterator": "shims.files:"},
    "tf2": {"enabled": "shims.eager:tf2_enabled"},
    "trackable.autotrackable": {"AutoTrackable": "core.trackable:"},
    "trackable.base": {
        "Trackable TrackableReference no_automatic_dependency_tracking": "core.trackable:",
        "CheckpointInitialValue no_automatic_dependency_tracking_scope": "shims.tracking:",
    },
    "trackable.data_structures": {
        "ListWrapper NoDependency TrackableDataStructure _DictWrapper": "core.trackable:",
        "sticky_attribute_assignment": "shims.tracking:",
        "wrap_or_unwrap": "shims.tracking:wrap",
    },
    "trackable.resource": {
        "RestoredResource": "persistence.loaded_objects:",
        "TrackableResource": "core.trackable:",
    },
    "training.adam": {"AdamOptimizer": "tf.compat.v1.train."},
    "training.experimental.loss_scale_optimizer": {
        "MixedPrecisionLossScaleOptimizer": "tf.compat.v1.mixed_precision."
    },
    "training.optimizer": {
        "Optimizer": "tf.compat.v1.train.",
        "get_filtered_grad_fn": "shims.training:",
    },
    "training.rmsprop": {"RMSPropOptimizer": "tf.compat.v1.train."},
    "training.saver": {"Saver export_meta_graph": "tf.compat.v1.train."},
    "training.server_lib": {"ClusterSpec": "tf.train."},
    "util.compat": {"as_bytes as_str as_str_any as_text path_to_str": "tf.compat."},
    "util.deprecation": {
        "deprecated deprecated_alias deprecated_arg_values deprecated_args deprecated_endpoints "
        "silence": "shims.deprecation:"
    },
    "util.dispatch": {
        "GlobalOpDispatcher OpDispatcher add_dispatch_support dispatch_for_types": (
            "api._dispatchers:"
        )
    },
    "util.nest": {
        "assert_same_structure assert_shallow_structure flatten flatten_up_to "
        "flatten_with_tuple_paths is_nested is_nested_or_composite list_to_tuple map_structure "
        "map_structure_up_to pack_sequence_as yield_flat_paths": "core.nest:",
        "_sequence_like": "core.nest:sequence_like",
        "_is_namedtuple is_namedtuple": "shims.structures:is_namedtuple",
        "_yield_sorted_items _yield_value flatten_with_joined_string_paths "
        "flatten_with_tuple_paths_up_to get_traverse_shallow_structure is_attrs is_mapping "
        "map_structure_with_paths map_structure_with_tuple_paths "
        "map_structure_with_tuple_paths_up_to": "shims.structures:",
    },
    "util.object_identity": {"Reference": "core.tensor:"},
    "util.tf_contextlib": {"contextmanager": "shims.decorators:"},
    "util.tf_decorator": {"TFDecorator make_decorator unwrap": "shims.decorators:"},
    "util.tf_export": {
        "api_export get_canonical_name_for_symbol get_symbol_from_name keras_export tf_export": (
            "shims.exports:"
        )
    },
    "util.tf_inspect": {
        "ArgSpec FullArgSpec Parameter Signature _inspect getargspec getcallargs getdoc "
        "getfullargspec getmembers getmro isclass isfunction ismethod ismodule "
        "signature": "shims.inspection:"
    },
    "util.variable_utils": {"convert_variables_to_tensors": "shims.variables:"},
}

ROWS = {f"python.{path}": rows for path, rows in _ROWS.items()} | {
    "compiler.tf2xla.python.xla": {
        "dynamic_slice dynamic_update_slice variadic_reduce": "shims.xla:"
    },
    "dtensor.python.api": {"_reset": "!DTensor"},
    "tools.docs.doc_controls": {
        "do_not_doc_in_subclasses do_not_doc_inheritable do_not_generate_docs "
        "doc_in_current_and_subclasses doc_private for_subclass_implementers": (
            "shims.decorators:unchanged"
        )
    },
}
