"""`tf.compat.v1.train`."""

from thinflow.api.compat.v1._adapting import namespace

_HERE = "api.compat.v1.train"
_NAMES = {
    "AdadeltaOptimizer AdagradOptimizer AdamOptimizer FtrlOptimizer GradientDescentOptimizer "
    "MomentumOptimizer Optimizer ProximalAdagradOptimizer ProximalGradientDescentOptimizer "
    "RMSPropOptimizer": f"{_HERE}._optimizers:",
    "Saver checkpoint_exists export_meta_graph import_meta_graph init_from_checkpoint "
    "remove_checkpoint": f"{_HERE}._saver:",
    "cosine_decay create_global_step exponential_decay get_global_step get_or_create_global_step "
    "global_step inverse_time_decay natural_exp_decay piecewise_constant polynomial_decay "
    "summary_iterator": f"{_HERE}._steps:",
    "piecewise_constant_decay": f"{_HERE}._steps:piecewise_constant",
    "NewCheckpointReader": "persistence.checkpoint_reader:CheckpointReader",
    "SaverDef": "formats.protos:",
    "match_filenames_once write_graph": "io.",
}

__getattr__, __dir__ = namespace(__name__, "train", _NAMES)
