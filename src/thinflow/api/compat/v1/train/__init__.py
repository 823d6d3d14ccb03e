"""`tf.compat.v1.train`."""

from thinflow.api.compat.v1._inheriting import inherit

_HOMES = {
    "._batching": "batch batch_join maybe_batch maybe_batch_join maybe_shuffle_batch "
    "maybe_shuffle_batch_join shuffle_batch shuffle_batch_join",
    "._checkpoint_files": "Checkpoint NewCheckpointReader checkpoint_exists "
    "generate_checkpoint_state_proto "
    "get_checkpoint_mtimes remove_checkpoint update_checkpoint_state",
    "._hook_protocol": "SessionRunArgs SessionRunContext SessionRunHook SessionRunValues",
    "._hooks": "CheckpointSaverHook CheckpointSaverListener FeedFnHook FinalOpsHook "
    "GlobalStepWaiterHook LoggingTensorHook NanLossDuringTrainingError NanTensorHook ProfilerHook "
    "SecondOrStepTimer StepCounterHook StopAtStepHook SummarySaverHook",
    "._monitored": "MonitoredSession MonitoredTrainingSession SingularMonitoredSession",
    "._optimizer": "Optimizer",
    "._optimizers": "AdadeltaOptimizer AdagradDAOptimizer AdagradOptimizer AdamOptimizer "
    "FtrlOptimizer GradientDescentOptimizer MomentumOptimizer ProximalAdagradOptimizer "
    "ProximalGradientDescentOptimizer RMSPropOptimizer",
    "._preparing": "ChiefSessionCreator Scaffold SessionCreator SessionManager "
    "WorkerSessionCreator",
    "._producers": "input_producer limit_epochs match_filenames_once range_input_producer "
    "slice_input_producer string_input_producer",
    "._saver": "Saver export_meta_graph import_meta_graph",
    "._slots": "ExponentialMovingAverage",
    "._steps": "assert_global_step cosine_decay cosine_decay_restarts create_global_step "
    "exponential_decay get_global_step get_or_create_global_step global_step inverse_time_decay "
    "linear_cosine_decay natural_exp_decay noisy_linear_cosine_decay piecewise_constant "
    "polynomial_decay summary_iterator",
    "._supervisor": "LooperThread Supervisor basic_train_loop replica_device_setter",
    "._warm_starts": "VocabInfo init_from_checkpoint warm_start",
    ".queue_runner": "QueueRunner add_queue_runner start_queue_runners",
    "thinflow.api.io": "write_graph",
    "thinflow.formats.protos": "SaverDef",
}
_RENAMED = {
    "piecewise_constant_decay": "compat.v1.train.piecewise_constant",
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api.train", _HOMES, _RENAMED)
