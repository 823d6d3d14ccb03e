"""`tf.compat.v1`: graphs and sessions, and the older names and parameters of the rest of `tf`.

Nothing else in thinflow depends on this package, and each of its files loads at first use.
"""

from thinflow.api.compat.v1._inheriting import inherit

_HOMES = {
    "._accumulators": "ConditionalAccumulator ConditionalAccumulatorBase "
    "SparseConditionalAccumulator",
    "._graphs": "GraphKeys add_to_collection add_to_collections colocate_with "
    "control_flow_v2_enabled disable_control_flow_v2 disable_eager_execution "
    "disable_resource_variables disable_tensor_equality disable_v2_behavior disable_v2_tensorshape "
    "enable_control_flow_v2 enable_eager_execution enable_resource_variables "
    "enable_tensor_equality enable_v2_behavior enable_v2_tensorshape "
    "executing_eagerly_outside_functions get_collection get_collection_ref get_default_graph "
    "placeholder placeholder_with_default reset_default_graph resource_variables_enabled "
    "sparse_placeholder",
    "._labels": "container device name_scope op_scope",
    "._operations": "Print add_check_numerics_ops batch_gather clip_by_average_norm cond constant "
    "convert_to_tensor_or_indexed_slices convert_to_tensor_or_sparse_tensor div py_func setdiff1d "
    "sparse_matmul sparse_to_dense string_split to_bfloat16 to_complex64 to_complex128 to_double "
    "to_float to_int32 to_int64 where while_loop",
    "._parameters": "arg_max arg_min batch_to_space boolean_mask convert_to_tensor expand_dims "
    "gather gather_nd gradients hessians ones_like pad quantize_v2 reverse_sequence shape "
    "size space_to_batch squeeze transpose tuple zeros_like",
    "._partitions": "fixed_size_partitioner min_max_variable_partitioner "
    "variable_axis_size_partitioner",
    "._readers": "FixedLengthRecordReader IdentityReader ReaderBase TFRecordReader TextLineReader "
    "WholeFileReader",
    "._scopes": "VariableScope create_partitioned_variables get_local_variable get_variable "
    "get_variable_scope no_regularizer variable_op_scope variable_scope",
    "._session_tensors": "delete_session_tensor get_session_handle get_session_tensor",
    "._sessions": "InteractiveSession Session",
    "._stores": "AUTO_REUSE",
    "._templates": "make_template",
    "._values": "SparseTensorValue",
    "._variables": "Variable assert_variables_initialized assign assign_add assign_sub "
    "batch_scatter_update count_up_to global_variables global_variables_initializer "
    "is_variable_initialized local_variables local_variables_initializer model_variables "
    "moving_average_variables report_uninitialized_variables scatter_add scatter_div scatter_max "
    "scatter_min scatter_mul scatter_nd_add scatter_nd_sub scatter_nd_update scatter_sub "
    "scatter_update tables_initializer trainable_variables variables_initializer",
    "._wrapping": "wrap_function",
    ".debugging": "assert_equal assert_greater assert_greater_equal assert_integer assert_less "
    "assert_less_equal assert_near assert_negative assert_non_negative assert_non_positive "
    "assert_none_equal assert_positive assert_proper_iterable assert_rank assert_rank_at_least "
    "assert_rank_in assert_same_float_dtype assert_scalar assert_type check_numerics "
    "is_numeric_tensor",
    ".graph_util": "import_graph_def",
    ".image": "extract_image_patches",
    ".io": "FixedLenFeature FixedLenSequenceFeature SparseFeature VarLenFeature decode_base64 "
    "decode_compressed decode_csv decode_json_example decode_raw deserialize_many_sparse "
    "encode_base64 matching_files parse_example parse_single_example "
    "parse_single_sequence_example parse_tensor read_file serialize_many_sparse serialize_sparse "
    "serialize_tensor write_file",
    ".linalg": "cholesky cholesky_solve cross global_norm matrix_transpose norm qr svd trace",
    ".math": "accumulate_n angle argmax argmin betainc bincount ceil confusion_matrix conj "
    "count_nonzero cumprod digamma erf erfc expm1 floordiv floormod igamma igammac imag "
    "invert_permutation is_finite is_inf is_nan is_non_decreasing is_strictly_increasing lbeta "
    "lgamma log log1p log_sigmoid logical_xor mod polygamma real reciprocal reduce_all reduce_any "
    "reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum rint rsqrt "
    "segment_max segment_mean segment_min segment_prod segment_sum squared_difference "
    "unsorted_segment_max unsorted_segment_mean unsorted_segment_min unsorted_segment_prod "
    "unsorted_segment_sqrt_n unsorted_segment_sum zeta",
    ".nn": "depth_to_space space_to_depth",
    ".random": "get_seed multinomial",
    ".strings": "reduce_join regex_replace substr",
    "thinflow.api.compat": "dimension_at_index dimension_value",
    "thinflow.api.dtypes": "QUANTIZED_DTYPES",
    "thinflow.api.errors": "OpError",
    "thinflow.api.quantization": "dequantize fake_quant_with_min_max_args "
    "fake_quant_with_min_max_args_gradient fake_quant_with_min_max_vars "
    "fake_quant_with_min_max_vars_gradient fake_quant_with_min_max_vars_per_channel "
    "fake_quant_with_min_max_vars_per_channel_gradient quantize quantized_concat",
    "thinflow.api.queue": "FIFOQueue PaddingFIFOQueue PriorityQueue QueueBase RandomShuffleQueue",
    "thinflow.api.signal": "fft fft2d fft3d ifft ifft2d ifft3d",
    "thinflow.api.sysconfig": "CXX11_ABI_FLAG CXX_VERSION MONOLITHIC_BUILD",
    "thinflow.api.version": "COMPILER_VERSION GIT_VERSION GRAPH_DEF_VERSION "
    "GRAPH_DEF_VERSION_MIN_CONSUMER GRAPH_DEF_VERSION_MIN_PRODUCER VERSION",
    "thinflow.core.default_session": "get_default_session",
    "thinflow.core.shapes": "Dimension",
    "thinflow.formats.protos": "AttrValue ConfigProto Event GPUOptions GraphDef GraphOptions "
    "HistogramProto LogMessage MetaGraphDef NameAttrList NodeDef OptimizerOptions RunMetadata "
    "RunOptions SessionLog Summary SummaryMetadata TensorInfo",
}

_INITIALIZERS = (
    "constant glorot_normal glorot_uniform ones orthogonal random_normal random_uniform "
    "truncated_normal uniform_unit_scaling variance_scaling zeros"
)
_SPARSE = (
    "add concat fill_empty_rows mask maximum merge minimum reduce_max reduce_max_sparse reduce_sum "
    "reduce_sum_sparse reorder reset_shape reshape retain segment_mean segment_sqrt_n segment_sum "
    "slice softmax split to_indicator transpose"
)
_STRINGS = "join strip to_hash_bucket to_hash_bucket_fast to_hash_bucket_strong to_number"

_RENAMED = {
    **{f"{name}_initializer": f"compat.v1.initializers.{name}" for name in _INITIALIZERS.split()},
    **{f"sparse_{name}": f"compat.v1.sparse.{name}" for name in _SPARSE.split()},
    **{f"string_{name}": f"compat.v1.strings.{name}" for name in _STRINGS.split()},
    "NoGradient": "no_gradient",
    "NotDifferentiable": "no_gradient",
    "all_variables": "compat.v1.global_variables",
    "batch_to_space_nd": "batch_to_space",
    "diag": "linalg.tensor_diag",
    "diag_part": "linalg.tensor_diag_part",
    "div_no_nan": "math.divide_no_nan",
    "floor_div": "math.floordiv",
    "initialize_all_tables": "compat.v1.tables_initializer",
    "initialize_all_variables": "compat.v1.global_variables_initializer",
    "initialize_local_variables": "compat.v1.local_variables_initializer",
    "initialize_variables": "compat.v1.variables_initializer",
    "lin_space": "linspace",
    "matrix_band_part": "linalg.band_part",
    "matrix_determinant": "linalg.det",
    "matrix_diag": "linalg.diag",
    "matrix_diag_part": "linalg.diag_part",
    "matrix_inverse": "linalg.inv",
    "matrix_set_diag": "linalg.set_diag",
    "matrix_solve": "linalg.solve",
    "matrix_solve_ls": "linalg.lstsq",
    "matrix_triangular_solve": "linalg.triangular_solve",
    "python_io": "compat.v1.io",
    "random_crop": "image.random_crop",
    "random_gamma": "random.gamma",
    "random_normal": "random.normal",
    "random_poisson": "compat.v1.random.poisson",
    "random_shuffle": "random.shuffle",
    "random_uniform": "random.uniform",
    "reverse_v2": "reverse",
    "self_adjoint_eig": "linalg.eigh",
    "self_adjoint_eigvals": "linalg.eigvalsh",
    "set_random_seed": "random.set_seed",
    "sparse_tensor_dense_matmul": "sparse.sparse_dense_matmul",
    "sparse_tensor_to_dense": "sparse.to_dense",
    "spectral": "signal",
    "tensor_scatter_add": "tensor_scatter_nd_add",
    "tensor_scatter_sub": "tensor_scatter_nd_sub",
    "tensor_scatter_update": "tensor_scatter_nd_update",
    "truncated_normal": "random.truncated_normal",
    "verify_tensor_all_finite": "compat.v1.debugging.assert_all_finite",
    "where_v2": "where",
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api", _HOMES, _RENAMED)
