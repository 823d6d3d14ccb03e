"""Optimizers, monitored sessions, hooks, summaries and recurrent loops of TensorFlow 1."""

import json
import logging
import time
from pathlib import Path

import numpy as np

import thinflow
from in_sessions import fetched, in_graph, in_session, initialize, names, raised, with_references
from oracle import program_tests

SEQUENCES = np.sin(np.arange(24, dtype=np.float32)).reshape(3, 4, 2)


def _descent(v1):
    step, weight = v1.train.get_or_create_global_step(), v1.get_variable("w", initializer=0.0)
    v1.summary.scalar("size", weight)
    return v1.train.GradientDescentOptimizer(0.5).minimize(-weight, step), weight


def _events(v1, folder):
    files = sorted(Path(folder).glob("events.*"))
    return [event for file in files for event in v1.train.summary_iterator(str(file))]


@in_session
def optimizers(v1, session):
    train, step, results = v1.train, v1.train.create_global_step(), []
    made = [
        train.AdagradDAOptimizer(0.5, step, l1_regularization_strength=0.01),
        train.FtrlOptimizer(
            0.5, accum_name="sum", l2_shrinkage_regularization_strength=0.1, beta=1.0
        ),
        train.AdamOptimizer(lambda: 0.1),
        train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        v1.mixed_precision.MixedPrecisionLossScaleOptimizer(train.AdagradOptimizer(0.1), 8),
        v1.mixed_precision.enable_mixed_precision_graph_rewrite(train.RMSPropOptimizer(0.1)),
    ]
    v1.mixed_precision.disable_mixed_precision_graph_rewrite()
    # TensorFlow cannot update a reference variable in a branch.
    for number, optimizer in enumerate(made if v1.resource_variables_enabled() else made[:-1]):
        with v1.variable_scope(f"model{number}"):
            dense, table = (v1.get_variable(name, initializer=SEQUENCES[0]) for name in "dt")
        loss = v1.reduce_sum(dense**2) + v1.reduce_sum(v1.gather(table, [1, 1, 3]) ** 2)
        update = optimizer.minimize(loss, step, [dense, table])
        initialize(v1, session)
        session.run(update), session.run(update)
        results.append((session.run([dense, table, step]), names(optimizer.variables())))
    return results


@in_session
def a_subclass_of_optimizer(v1, session):
    class Signed(v1.train.Optimizer):
        def _create_slots(self, var_list):
            self._create_non_slot_variable(0.0, "calls", var_list[0])
            for each in var_list:
                self._zeros_slot(each, "sum", self._name)

        def _prepare(self):
            self._rate = v1.constant(0.25)

        def _apply_dense(self, grad, var):
            total = v1.assign_add(self.get_slot(var, "sum"), grad)
            return v1.assign_sub(var, self._rate * v1.sign(total))

        _resource_apply_dense = _apply_dense

        def _finish(self, update_ops, name_scope):
            calls = self._get_non_slot_variable("calls", v1.get_default_graph())
            return v1.group(*update_ops, v1.assign_add(calls, 1), name=name_scope)

    weight = v1.get_variable("w", initializer=[1.0, -1.0])
    update = Signed(False, "Signed").minimize(v1.reduce_sum(weight**2))
    initialize(v1, session)
    session.run(update), session.run(update)
    return session.run(v1.global_variables()), names(v1.global_variables()), update.name


@in_session
def a_dynamic_loss_scale(v1, session):
    scale, gradient = v1.mixed_precision.DynamicLossScale(8, 2), v1.placeholder(v1.float32, [])
    update, usable = scale.update([gradient])
    initialize(v1, session)
    steps = [
        (session.run([update, usable], {gradient: value})[1], session.run(scale()))
        for value in (1, 1, np.inf, 1, 1)
    ]
    return steps, scale.get_config(), v1.mixed_precision.FixedLossScale(4).get_config()


@in_session
def learning_rates(v1, session):
    step, train = v1.placeholder(v1.int64, []), v1.train
    train.assert_global_step(step)
    rates = [
        train.cosine_decay_restarts(0.5, step, 4, 2.0, 0.5, 0.1),
        train.cosine_decay_restarts(0.5, step, 4, 1.0),
        train.linear_cosine_decay(0.5, step, 10, 1.5, 0.1),
        train.noisy_linear_cosine_decay(0.5, step, 10, initial_variance=0.0),
    ]
    values = [session.run(rates, {step: each}) for each in (0, 3, 5, 13)]
    return values, raised(train.assert_global_step, rates[0])


@in_graph
def training_resumes_and_writes(v1):
    for last in (3, 7):
        with v1.Graph().as_default():
            update, weight = _descent(v1)
            final = v1.train.FinalOpsHook(weight)
            hooks = [v1.train.StopAtStepHook(last_step=last), final]
            periods = {"save_checkpoint_steps": 2, "save_summaries_steps": 3}
            with v1.train.MonitoredTrainingSession("", True, "run", None, hooks, **periods) as run:
                closed = raised(v1.constant, 1)
                while not run.should_stop():
                    run.run(update)
                late = raised(run.run, update)
    v1.summary.FileWriterCache.clear()
    steps = [e.step for e in _events(v1, "run") for value in e.summary.value if value.tag == "size"]
    files = sorted(path.name for path in Path("run").glob("*.index"))
    return final.final_ops_values, closed, late, steps, files, Path("run/graph.pbtxt").exists()


@in_graph
def hooks_are_called_in_order(v1):
    calls, x = [], v1.placeholder(v1.int32, [])
    update, _ = _descent(v1)

    class Hook(v1.train.SessionRunHook):
        def begin(self):
            self.twice = 2 * x

        def before_run(self, run_context):
            calls.append(run_context.original_args.feed_dict)
            return v1.train.SessionRunArgs({"twice": self.twice})

        def after_run(self, run_context, run_values):
            calls.append(run_values.results)

        def end(self, session):
            calls.append("end")

    class Listener(v1.train.CheckpointSaverListener):
        def after_save(self, session, global_step_value):
            calls.append(int(global_step_value))
            return global_step_value == 2

    scaffold = v1.train.Scaffold(init_fn=lambda scaffold, session: calls.append("init"))
    saving = v1.train.CheckpointSaverHook("run", None, 2, scaffold=scaffold, listeners=[Listener()])
    hooks = [Hook(), v1.train.FeedFnHook(lambda: {x: 4}), saving, v1.train.GlobalStepWaiterHook(0)]
    with v1.train.MonitoredSession(v1.train.ChiefSessionCreator(scaffold), hooks) as session:
        calls.append(raised(session.run, update, {x: 1}))
        calls[-2] = None
        while not session.should_stop():
            session.run_step_fn(lambda step_context: step_context.run_with_hooks(update))
    return calls


@in_graph
def the_end_of_the_input_ends_a_session(v1):
    element, seen = v1.train.batch([v1.train.range_input_producer(5, 1, False).dequeue()], 2), []
    with v1.train.SingularMonitoredSession() as session:
        while not session.should_stop():
            seen.append(session.run(element))
    with v1.train.MonitoredSession(v1.train.WorkerSessionCreator()) as session:
        seen.append(session.run(element))
    return seen, session.should_stop()


@in_graph
def hooks_that_watch(v1):
    update, weight = _descent(v1)
    loss, lines = v1.sqrt(1.2 - v1.placeholder_with_default(0.0, [], name="late")), []
    handler, logger = logging.Handler(), v1.get_logger()
    handler.emit = lambda record: lines.append(record.getMessage())
    logger.addHandler(handler), logger.setLevel("INFO")
    hooks = [
        v1.train.LoggingTensorHook(
            {"late": "late"}, 2, formatter=lambda found: f"at {found['late']}"
        ),
        v1.train.NanTensorHook(loss),
        v1.train.StepCounterHook(1, output_dir="run"),
        v1.train.SummarySaverHook(1, output_dir="run", summary_op=v1.summary.merge_all()),
        v1.train.ProfilerHook(2, output_dir="run"),
    ]
    try:
        with v1.train.MonitoredSession(hooks=hooks) as session:
            errors = [raised(session.run, update, {"late:0": n / 2}) for n in range(4)]
    finally:
        logger.removeHandler(handler), logger.setLevel("NOTSET")
    v1.summary.FileWriterCache.clear()
    tags = {value.tag for event in _events(v1, "run") for value in event.summary.value}
    traces = [bool(json.loads(p.read_text())["traceEvents"]) for p in Path("run").glob("timeline*")]
    return errors, [line for line in lines if line.startswith("at ")], tags, set(traces)


def a_timer(tf):
    timer, fired = tf.compat.v1.train.SecondOrStepTimer(every_steps=3), []
    for step in range(8):
        if timer.should_trigger_for_step(step):
            fired.append((step, timer.update_last_triggered_step(step)[1]))
    return fired, timer.last_triggered_step()


@in_graph
def a_supervisor_saves_and_recovers(v1):
    update, weight = _descent(v1)
    counter = v1.train.get_global_step()
    supervisor = v1.train.Supervisor(logdir="run", save_model_secs=0, summary_writer=None)

    def step(session, limit):
        session.run(update)
        if session.run(counter) == limit:
            supervisor.saver.save(session, "kept/model")
            supervisor.request_stop()

    v1.train.basic_train_loop(supervisor, step, [3])
    manager = v1.train.SessionManager(ready_op=supervisor.ready_op)
    session, ready = manager.recover_session("", supervisor.saver, "kept")
    unready = raised(manager.prepare_session, "", init_fn=lambda session: None)
    return session.run(weight), ready, unready, v1.train.replica_device_setter()


@in_session
def summaries(v1, session):
    pixels = np.float32([[[[0.5], [-1]], [[np.nan], [0]]]] * 2)
    v1.summary.image("an image", pixels, family="inputs")
    v1.summary.audio("clip", SEQUENCES, 8000, max_outputs=1)
    v1.summary.text("note", v1.constant(["a"]))
    v1.summary.tensor_summary("all", v1.constant([1, 2]), "Two numbers.")
    content = session.run(v1.summary.merge_all())
    details = v1.RunMetadata()
    options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
    session.run(v1.constant(1) + 1, options=options, run_metadata=details)
    with v1.summary.FileWriter("log") as writer:
        writer.add_summary(content, 3), writer.add_run_metadata(details, "first")
        again = raised(writer.add_run_metadata, details, "first")
    values, images = v1.Summary.FromString(content).value, []
    for value in values:
        if value.HasField("image"):
            images.append(session.run(v1.image.decode_png(value.image.encoded_image_string)))
            value.image.ClearField("encoded_image_string")
    kinds = [event.WhichOneof("what") for event in _events(v1, "log")]
    filled = bool(details.step_stats.dev_stats), bool(details.partition_graphs)
    return list(values), images, kinds, again, filled


def summaries_of_tensorflow_2_in_a_session(tf):
    @in_session
    def program(v1, session):
        writer = tf.summary.create_file_writer("log")
        with writer.as_default():
            tf.summary.scalar("loss", 0.5, step=2)
            v1.summary.initialize()
        session.run(v1.summary.all_v2_summary_ops()), session.run(writer.flush())
        node = v1.NodeDef(op="TensorSummary", attr={"description": {"s": b'{"type_hint": "a"}'}})
        tags = [value.tag for event in _events(v1, "log") for value in event.summary.value]
        return tags, v1.summary.get_summary_description(node)

    return program(tf)


class Cell:
    """A cell with a state of two parts."""

    state_size, output_size = (2, 2), 2

    def __init__(self, v1):
        self.v1 = v1

    def zero_state(self, batch_size, dtype):
        return (self.v1.zeros([batch_size, 2], dtype),) * 2

    def __call__(self, inputs, state):
        weight = self.v1.get_variable("w", [2, 2], initializer=self.v1.constant_initializer(0.3))
        output = self.v1.tanh(self.v1.matmul(state[0], weight) + inputs)
        return output, (output, state[1] + output)


@in_session
def dynamic_loops_and_their_gradients(v1, session):
    x, lengths = v1.placeholder(v1.float32, [None, None, 2]), v1.placeholder(v1.int32, [None])
    one = v1.nn.dynamic_rnn(Cell(v1), x, lengths, dtype=v1.float32)
    both = v1.nn.bidirectional_dynamic_rnn(Cell(v1), Cell(v1), x, lengths, dtype=v1.float32)
    start = Cell(v1).zero_state(4, v1.float32)
    major = v1.nn.dynamic_rnn(
        Cell(v1), v1.constant(SEQUENCES), None, start, time_major=True, scope="major"
    )
    loss = v1.reduce_sum(one[0]) + v1.reduce_sum(both[0][1] * both[1][0][1][:, None])
    gradients = v1.gradients(loss, [x, *v1.trainable_variables()[:3]])
    initialize(v1, session)
    values = session.run([one, both, major, gradients], {x: SEQUENCES, lengths: [3, 0, 2]})
    return values, names(v1.trainable_variables()), one[0].shape, major[0].shape


@fetched
def unrolled_loops(v1):
    class Keeper:
        kept = {name: v1.Variable(v1.ones([3, 2])) for name in "ab"}

        def state(self, name):
            return self.kept[name] + 0

        def save_state(self, name, value):
            return self.kept[name].assign(value)

    steps, cell, lengths = v1.unstack(SEQUENCES, axis=1), Cell(v1), [4, 1, 2]
    return [
        v1.nn.static_rnn(cell, steps, dtype=v1.float32, sequence_length=lengths),
        v1.nn.static_bidirectional_rnn(cell, cell, steps, None, None, v1.float32, lengths),
        v1.nn.static_state_saving_rnn(cell, steps, Keeper(), ("a", "b"), scope="saving"),
    ]


@fetched
def a_raw_loop(v1):
    cell, lengths = Cell(v1), v1.constant([3, 1, 2])

    def advance(time, output, state, carried):
        if output is None:
            return time >= lengths, v1.ones([3, 2]), cell.zero_state(3, v1.float32), None, 0.0
        return time >= lengths, output, state, 2 * output, carried + 1

    emitted, state, carried = v1.nn.raw_rnn(cell, advance)
    return emitted.stack(), state, carried


EITHER_KIND = [optimizers, a_subclass_of_optimizer, training_resumes_and_writes]
test_programs = program_tests(
    [
        *EITHER_KIND,
        *map(with_references, EITHER_KIND),
        a_dynamic_loss_scale,
        learning_rates,
        hooks_are_called_in_order,
        the_end_of_the_input_ends_a_session,
        hooks_that_watch,
        a_timer,
        with_references(a_supervisor_saves_and_recovers),
        summaries,
        summaries_of_tensorflow_2_in_a_session,
        dynamic_loops_and_their_gradients,
        unrolled_loops,
        a_raw_loop,
    ]
)


def test_a_supervisor_writes_from_its_own_threads(tmp_path):
    """TensorFlow's threads fail unless the whole process has left eager execution."""
    v1 = thinflow.compat.v1
    with v1.Graph().as_default():
        _descent(v1)
        with v1.train.Supervisor(logdir=str(tmp_path)).managed_session():
            deadline = time.monotonic() + 60
            while not v1.train.latest_checkpoint(tmp_path) and time.monotonic() < deadline:
                time.sleep(0.01)
    assert v1.train.load_variable(tmp_path, "w") == 0
    assert [v.tag for event in _events(v1, tmp_path) for v in event.summary.value] == ["size"]
