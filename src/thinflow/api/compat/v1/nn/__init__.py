"""`tf.compat.v1.nn`."""

from thinflow.api.compat.v1._inheriting import inherit

_HOMES = {
    "._assorted": "batch_norm_with_global_normalization crelu ctc_beam_search_decoder ctc_loss "
    "depth_to_space dropout fused_batch_norm moments quantized_relu_x relu_layer "
    "softmax_cross_entropy_with_logits softmax_cross_entropy_with_logits_v2 space_to_depth "
    "sufficient_statistics weighted_cross_entropy_with_logits weighted_moments xw_plus_b",
    "._convolution": "conv1d conv2d conv2d_backprop_filter conv2d_backprop_input conv2d_transpose "
    "conv3d conv3d_backprop_filter conv3d_backprop_filter_v2 conv3d_transpose convolution "
    "depthwise_conv2d depthwise_conv2d_native dilation2d erosion2d quantized_conv2d "
    "separable_conv2d",
    "._embedding": "embedding_lookup embedding_lookup_sparse nce_loss "
    "safe_embedding_lookup_sparse sampled_softmax_loss",
    "._pooling": "avg_pool avg_pool2d fractional_avg_pool fractional_max_pool max_pool "
    "max_pool_with_argmax pool quantized_avg_pool quantized_max_pool",
    "._recurrence": "bidirectional_dynamic_rnn dynamic_rnn raw_rnn static_bidirectional_rnn "
    "static_rnn static_state_saving_rnn",
    ".._parameters": "space_to_batch",
    "..math": "in_top_k log_softmax softmax",
    "thinflow.api.random": "log_uniform_candidate_sampler uniform_candidate_sampler",
}
_RENAMED = {
    "avg_pool_v2": "nn.avg_pool",
    "ctc_beam_search_decoder_v2": "nn.ctc_beam_search_decoder",
    "ctc_loss_v2": "nn.ctc_loss",
    "depthwise_conv2d_native_backprop_filter": "nn.depthwise_conv2d_backprop_filter",
    "depthwise_conv2d_native_backprop_input": "nn.depthwise_conv2d_backprop_input",
    "max_pool_v2": "nn.max_pool",
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api.nn", _HOMES, _RENAMED)
