"""`tf.compat.v1`: graphs and sessions, and the older names and parameters of the rest of `tf`."""

from thinflow.api.compat.v1._adapting import namespace

_HERE = "api.compat.v1"
_GRADIENTS = "colocate_gradients_with_ops> gate_gradients aggregation_method"

_NAMES = {
    "AttrValue ConfigProto Event GPUOptions GraphDef GraphOptions HistogramProto LogMessage "
    "MetaGraphDef NameAttrList NodeDef OptimizerOptions RunMetadata RunOptions SessionLog Summary "
    "SummaryMetadata TensorInfo": "formats.protos:",
    "Dimension": "core.shapes:",
    "GraphKeys add_to_collection add_to_collections colocate_with control_flow_v2_enabled "
    "disable_control_flow_v2 disable_eager_execution disable_resource_variables "
    "disable_v2_behavior disable_v2_tensorshape enable_control_flow_v2 enable_eager_execution "
    "enable_resource_variables enable_v2_behavior enable_v2_tensorshape "
    "executing_eagerly_outside_functions get_collection get_collection_ref get_default_graph "
    "name_scope placeholder placeholder_with_default reset_default_graph "
    "resource_variables_enabled sparse_placeholder": f"{_HERE}._graphs:",
    "InteractiveSession Session SparseTensorValue": f"{_HERE}._sessions:",
    "get_default_session": "core.default_session:",
    "Variable assign assign_add assign_sub count_up_to global_variables "
    "global_variables_initializer is_variable_initialized local_variables "
    "local_variables_initializer model_variables moving_average_variables "
    "report_uninitialized_variables scatter_add scatter_div scatter_max scatter_min scatter_mul "
    "scatter_nd_add scatter_nd_sub scatter_nd_update scatter_sub scatter_update "
    "tables_initializer trainable_variables variables_initializer": f"{_HERE}._variables:",
    "all_variables": f"{_HERE}._variables:global_variables",
    "initialize_all_tables": f"{_HERE}._variables:tables_initializer",
    "initialize_all_variables": f"{_HERE}._variables:global_variables_initializer",
    "initialize_local_variables": f"{_HERE}._variables:local_variables_initializer",
    "initialize_variables": f"{_HERE}._variables:variables_initializer",
    "AUTO_REUSE VariableScope get_local_variable get_variable get_variable_scope make_template "
    "no_regularizer variable_scope": f"{_HERE}._scopes:",
    "wrap_function": f"{_HERE}._wrapping:",
    "Print cond constant div multinomial py_func sparse_to_dense string_split to_double to_float "
    "to_int32 to_int64 where while_loop": f"{_HERE}._operations:",
    **{
        f"{name}_initializer": f"{_HERE}.initializers:{name}"
        for name in [
            "constant",
            "glorot_normal",
            "glorot_uniform",
            "ones",
            "orthogonal",
            "random_normal",
            "random_uniform",
            "truncated_normal",
            "variance_scaling",
            "zeros",
        ]
    },
    # Names that moved.
    "accumulate_n angle betainc ceil conj cumprod digamma erf erfc expm1 floordiv floormod igamma "
    "igammac imag invert_permutation is_finite is_inf is_nan is_non_decreasing "
    "is_strictly_increasing lbeta lgamma log log1p log_sigmoid logical_xor mod polygamma real "
    "reciprocal rint rsqrt segment_max segment_mean segment_min segment_prod segment_sum "
    "squared_difference unsorted_segment_max unsorted_segment_mean unsorted_segment_min "
    "unsorted_segment_prod unsorted_segment_sqrt_n unsorted_segment_sum zeta": "math.",
    "bincount confusion_matrix count_nonzero argmax argmin reduce_all reduce_any reduce_logsumexp "
    "reduce_max reduce_mean reduce_min reduce_prod reduce_sum": f"{_HERE}.math:",
    "cholesky cholesky_solve cross global_norm matrix_transpose qr svd trace": "linalg.",
    "FixedLenFeature FixedLenSequenceFeature SparseFeature VarLenFeature decode_base64 "
    "decode_compressed encode_base64 matching_files parse_single_sequence_example parse_tensor "
    "read_file serialize_tensor write_file": "io.",
    "decode_csv decode_raw parse_example parse_single_example": f"{_HERE}.io:",
    "assert_greater_equal assert_integer assert_less_equal assert_near assert_negative "
    "assert_non_negative assert_non_positive assert_none_equal assert_positive "
    "assert_rank_at_least assert_rank_in assert_scalar assert_type check_numerics": "debugging.",
    "fake_quant_with_min_max_args fake_quant_with_min_max_vars": "quantization.",
    "dimension_at_index dimension_value": "compat.",
    "GIT_VERSION GRAPH_DEF_VERSION VERSION": "version.",
    "OpError": "errors.",
    "fft fft2d fft3d ifft ifft2d ifft3d": "signal.",
    "assert_proper_iterable assert_same_float_dtype is_numeric_tensor": "debugging.",
    "deserialize_many_sparse": "io.",
    **{
        f"sparse_{name}": f"sparse.{name}"
        for name in (
            *("fill_empty_rows", "mask", "maximum", "minimum", "reorder", "reset_shape"),
            *("reshape", "retain", "slice", "softmax", "to_indicator", "transpose"),
        )
    },
    **{f"tensor_scatter_{name}": f"tensor_scatter_nd_{name}" for name in ("add", "sub", "update")},
    "FIFOQueue PaddingFIFOQueue RandomShuffleQueue": "queue.",
    "depth_to_space space_to_depth": f"{_HERE}.nn:",
    "NoGradient NotDifferentiable": "no_gradient",
    "arg_max": f"{_HERE}.math:argmax",
    "arg_min": f"{_HERE}.math:argmin",
    "batch_to_space_nd": "batch_to_space",
    "diag": "linalg.tensor_diag",
    "diag_part": "linalg.tensor_diag_part",
    "div_no_nan": "math.divide_no_nan",
    "floor_div": "math.floordiv",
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
    "random_shuffle": "random.shuffle",
    "random_uniform": "random.uniform",
    "regex_replace": "strings.regex_replace",
    "reverse_v2": "reverse",
    "self_adjoint_eigvals": "linalg.eigvalsh",
    "self_adjoint_eig": "linalg.eigh",
    "set_random_seed": "random.set_seed",
    "sparse_tensor_dense_matmul": "sparse.sparse_dense_matmul",
    "sparse_tensor_to_dense": "sparse.to_dense",
    "spectral": "signal",
    "string_join": "strings.join",
    "string_strip": "strings.strip",
    "string_to_hash_bucket_strong": "strings.to_hash_bucket_strong",
    "string_to_hash_bucket_fast": "strings.to_hash_bucket_fast",
    "truncated_normal": "random.truncated_normal",
    "where_v2": "where",
    # Parameters that changed.
    "boolean_mask": "boolean_mask tensor mask name axis",
    "convert_to_tensor": "convert_to_tensor value dtype name preferred_dtype>dtype_hint dtype_hint",
    "expand_dims": "expand_dims input axis name dim>axis",
    "gather": "gather params indices validate_indices name axis batch_dims",
    "gather_nd": "gather_nd params indices name batch_dims bad_indices_policy",
    "gradients": f"gradients ys xs grad_ys name {_GRADIENTS} stop_gradients unconnected_gradients",
    "hessians": f"hessians ys xs name {_GRADIENTS}",
    "norm": "norm tensor ord axis keepdims name keep_dims>keepdims",
    "ones_like": "ones_like tensor>input dtype name optimize>",
    "pad": "pad tensor paddings mode name constant_values",
    "random_poisson": "random.poisson lam shape dtype seed name",
    "reduce_join": "strings.reduce_join inputs axis keep_dims>keepdims separator name "
    "reduction_indices>axis keepdims",
    "reverse_sequence": "reverse_sequence input seq_lengths seq_axis batch_axis name "
    "seq_dim>seq_axis batch_dim>batch_axis",
    "shape": "shape input name out_type",
    "size": "size input name out_type",
    "sparse_concat": "sparse.concat axis sp_inputs name expand_nonconcat_dim>expand_nonconcat_dims "
    "concat_dim>axis expand_nonconcat_dims",
    "squeeze": "squeeze input axis name squeeze_dims>axis",
    "string_to_hash_bucket": "strings.to_hash_bucket string_tensor>input num_buckets name input",
    "string_to_number": "strings.to_number string_tensor>input out_type name input",
    "substr": "strings.substr input pos len name unit",
    "transpose": "transpose a perm name conjugate",
    "tuple": "tuple tensors name control_inputs",
    "zeros_like": "zeros_like tensor>input dtype name optimize>",
}

__getattr__, __dir__ = namespace(__name__, "", _NAMES)
