"""The rows of `tf.__internal__`, which TensorFlow exports for Keras."""

_ROWS: dict[str, dict[str, str] | str] = {
    "": {
        "CompositeTensor": "core.composite_tensor:",
        "EagerTensor SymbolicTensor": "core.tensor:",
        "FuncGraph create_c_op execute_fn_for_device get_name_scope record_gradient": (
            "shims.graphs:"
        ),
        "is_tfrt_enabled": "shims.eager:is_off",
        "load_context": "shims.saved_models:",
        "register_call_context_function register_clear_session_function "
        "register_get_session_function register_load_model_function": "shims.eager:unneeded_hook",
    },
    ".autograph": {"control_status_ctx tf_convert": "shims.conversion:"},
    ".decorator": {"make_decorator unwrap": "shims.decorators:"},
    ".dispatch": {"GlobalOpDispatcher OpDispatcher add_dispatch_support": "api._dispatchers:"},
    ".distribute": {
        "ShardedVariable": "!parameter servers",
        "strategy_supports_no_merge_call variable_sync_on_read_context": "shims.strategies:",
    },
    ".distribute.combinations": {
        "generate": "shims.combinations:generate_for_strategies",
        "central_storage_strategy_with_gpu_and_cpu central_storage_strategy_with_two_gpus "
        "cloud_tpu_strategy default_strategy mirrored_strategy_with_gpu_and_cpu "
        "mirrored_strategy_with_one_cpu mirrored_strategy_with_one_gpu "
        "mirrored_strategy_with_two_cpus mirrored_strategy_with_two_gpus "
        "mirrored_strategy_with_two_gpus_no_merge_call multi_worker_mirrored_2x1_cpu "
        "multi_worker_mirrored_2x1_gpu multi_worker_mirrored_2x2_gpu one_device_strategy "
        "one_device_strategy_gpu parameter_server_strategy_1worker_2ps_1gpu "
        "parameter_server_strategy_1worker_2ps_cpu parameter_server_strategy_3worker_2ps_1gpu "
        "parameter_server_strategy_3worker_2ps_cpu tpu_strategy tpu_strategy_one_core "
        "tpu_strategy_packed_var": "shims.combinations:",
    },
    ".distribute.interim": {"maybe_merge_call": "shims.strategies:"},
    ".eager_context": {"eager_mode": "shims.eager:"},
    ".feature_column": {
        "DenseColumn FeatureColumn FeatureTransformationCache SequenceDenseColumn StateManager "
        "deserialize_feature_column serialize_feature_column": "api.compat.v1.feature_column._base:"
    },
    ".function": {"Function": "tracing.function:"},
    ".mixed_precision": {"register_loss_scale_wrapper": "shims.training:"},
    ".nest": {
        "flatten_up_to list_to_tuple map_structure_up_to sequence_like yield_flat_paths": (
            "core.nest:"
        ),
        "get_traverse_shallow_structure is_attrs is_mapping": "shims.structures:",
    },
    ".ops": {
        "broadcast_weights": "shims.operations:",
        "is_resource_variable": "shims.variables:",
    },
    ".saved_model": {
        "decode_proto encode_structure load_partial parse_saved_model": "shims.saved_models:"
    },
    ".saved_model.load": {
        "VersionedTypeRegistration get_setter register_revived_type registered_identifiers": (
            "persistence.revived_types:"
        )
    },
    ".smart_cond": {"smart_cond": "tracing.branches:"},
    ".test.combinations": {
        "NamedObject OptionalParameter ParameterModifier TestCombination combine times": (
            "shims.combinations:"
        ),
        "generate": "shims.combinations:generate_in_modes",
    },
    ".tf2": {"enabled": "shims.eager:tf2_enabled"},
    ".tracking": {
        "AutoTrackable Trackable TrackableDataStructure TrackableReference "
        "no_automatic_dependency_tracking": "core.trackable:",
        "CheckpointInitialValue CheckpointInitialValueCallable DelegatingTrackableMixin "
        "ObjectGraphView saveable_objects_from_trackable sticky_attribute_assignment "
        "streaming_restore wrap": "shims.tracking:",
        "register_session_provider": "shims.tracking:",
    },
    ".train": {
        "assign_moving_average is_mixed_precision_graph_rewrite_enabled "
        "set_using_mixed_precision_policy update_checkpoint_state": "shims.training:"
    },
    ".types": {"Tensor": "core.tensor:TensorMarker"},
}

ROWS = {f"__internal__{path}": rows for path, rows in _ROWS.items()}
