"""Iterators, readers, queue runners and accumulators give TensorFlow's results."""

import contextlib
import gzip
import threading
from pathlib import Path

import numpy as np

from in_sessions import in_graph, in_session, initialize, raised
from oracle import program_tests


@contextlib.contextmanager
def running(v1, session):
    initialize(v1, session)
    coordinator = v1.train.Coordinator()
    threads = v1.train.start_queue_runners(session, coordinator)
    try:
        yield
    finally:
        coordinator.request_stop()
        coordinator.join(threads)


def drained(v1, session, fetches, feeds=None):
    results = []
    with contextlib.suppress(v1.errors.OutOfRangeError):
        while True:
            results.append(session.run(fetches, feeds))
    return results


def all_of(v1, session, fetches):
    with running(v1, session):
        return drained(v1, session, fetches)


@in_session
def datasets_keep_their_older_methods(v1, session):
    Path("lines.txt").write_text("a b\nc\n")
    lines = v1.data.TextLineDataset("lines.txt").map(lambda line: v1.string_split([line]))
    pairs = v1.data.Dataset.zip((v1.data.Dataset.range(5), lines)).batch(1)
    rows = v1.data.Dataset.from_sparse_tensor_slices(v1.SparseTensor([[1, 1]], [4], [2, 2]))
    counter = v1.data.experimental.Counter(3).take(2)
    elements = [each.make_one_shot_iterator().get_next() for each in (pairs, rows, counter)]
    described = pairs.output_types, pairs.output_shapes[0], v1.data.get_output_classes(pairs)
    return [drained(v1, session, each) for each in elements], described


@in_session
def reinitializable_iterator(v1, session):
    size = v1.placeholder(v1.int64, [])
    numbers = v1.data.Dataset.range(size).map(lambda n: {"n": n}).batch(2)
    iterator = v1.data.Iterator.from_structure(numbers.output_types, numbers.output_shapes)
    element, results = iterator.get_next(), []
    early = raised(session.run, element)
    for dataset in (numbers, numbers.skip(1)):
        session.run(iterator.make_initializer(dataset), {size: 5})
        results.append(drained(v1, session, element))
    wrong = v1.data.Dataset.from_tensors({"n": [1.0]})
    mistakes = raised(iterator.make_initializer, wrong), raised(numbers.make_one_shot_iterator)
    return early, results, mistakes, raised(getattr, iterator, "initializer")


@in_session
def feedable_iterator(v1, session):
    first = v1.data.Dataset.range(9).make_one_shot_iterator()
    second = v1.data.Dataset.range(20, 22).make_initializable_iterator()
    texts = v1.data.Dataset.from_tensors("a").make_one_shot_iterator()
    handle = v1.placeholder(v1.string, [])
    element = v1.data.Iterator.from_string_handle(handle, v1.int64, []).get_next()
    session.run(second.initializer)
    a, b, c = session.run([each.string_handle() for each in (first, second, texts)])
    taken = [session.run(element, {handle: each}) for each in (a, b, a, b)]
    return taken, [raised(session.run, element, {handle: each}) for each in (b, c)]


@in_session
def readers(v1, session):
    Path("a.txt").write_bytes(b"head\r\none\r\n\ntwo")
    Path("b.bin").write_bytes(b"HHabcdefgF")
    Path("b.gz").write_bytes(gzip.compress(b"abcdef"))
    with v1.python_io.TFRecordWriter("c.tfrecord", "GZIP") as writer:
        writer.write(b"first"), writer.write(b"")
    sources = [
        (v1.TextLineReader(1), "a.txt"),
        (v1.WholeFileReader(), "a.txt"),
        (v1.IdentityReader(), "work"),
        (v1.FixedLengthRecordReader(3, 2, 1, 2), "b.bin"),
        (v1.FixedLengthRecordReader(2, encoding="GZIP"), "b.gz"),
        (v1.TFRecordReader(options="GZIP"), "c.tfrecord"),
    ]
    queues = [v1.train.string_input_producer([path], 2) for _, path in sources]
    reads = [reader.read(queue) for (reader, _), queue in zip(sources, queues, strict=True)]
    lines = sources[0][0]
    with running(v1, session):
        records = [drained(v1, session, each) for each in reads]
    return records, session.run([lines.num_records_produced(), lines.num_work_units_completed()])


@in_session
def reading_in_blocks_and_going_back(v1, session):
    Path("a.txt").write_text("1\n2\n3\n")
    queue, reader, whole = v1.FIFOQueue(9, v1.string, ()), v1.TextLineReader(), v1.IdentityReader()
    session.run(queue.enqueue_many([["a.txt", "x", "y", "absent.txt"]]))
    blocks = [session.run(reader.read_up_to(queue, 2)) for _ in range(2)]
    session.run(whole.read(queue))
    state = session.run(whole.serialize_state())
    session.run(whole.read(queue))
    session.run(whole.restore_state(state))
    count = session.run(whole.num_records_produced())
    session.run(whole.reset())
    missing = raised(session.run, reader.read(queue))
    return blocks, count, session.run(whole.num_records_produced()), missing


@in_session
def batches_in_order(v1, session):
    number, word = v1.train.slice_input_producer([np.arange(5), list("abcde")], 1, shuffle=False)
    example = {
        "range": v1.range(number),
        "word": word,
        "ones": v1.SparseTensor([[number]], [1], [9]),
    }
    batch = v1.train.batch(example, 2, dynamic_pad=True, allow_smaller_final_batch=True)
    return all_of(v1, session, batch), batch["word"].shape, len(v1.get_collection("summaries"))


@in_session
def batches_that_are_filtered(v1, session):
    def numbers():
        return v1.train.range_input_producer(7, 1, shuffle=False).dequeue()

    one, other, many = numbers(), numbers(), v1.train.limit_epochs(v1.range(6), 2)
    batches = [
        v1.train.maybe_batch([one], one > 2, 2),
        v1.train.maybe_batch_join([[other]], other < 4, 4),
        v1.train.maybe_batch([many], many > 3, 4, enqueue_many=True),
    ]
    with running(v1, session):
        return [drained(v1, session, each) for each in batches]


@in_session
def shuffled_batches_hold_everything_once(v1, session):
    def rows():
        return v1.train.input_producer(np.arange(12).reshape(6, 2), num_epochs=1).dequeue()

    batches = [
        v1.train.shuffle_batch([rows()], 3, 10, 4, num_threads=2),
        v1.train.shuffle_batch_join([[rows()], [rows()]], 3, 10, 4),
        v1.train.batch_join([[rows()], [rows()]], 3),
        v1.train.maybe_shuffle_batch([rows()], 3, 10, 4, True),
        v1.train.maybe_shuffle_batch_join([[rows()]], 3, 10, 4, v1.constant(True)),
    ]
    with running(v1, session):
        return [np.sort(np.ravel(drained(v1, session, each))) for each in batches]


@in_session
def an_error_in_a_runner_reaches_the_coordinator(v1, session):
    files = v1.train.string_input_producer(v1.identity(v1.train.match_filenames_once("no*")))
    element = files.dequeue()

    def work():
        with running(v1, session):
            drained(v1, session, element)

    return raised(work)


@in_graph
def closing_a_session_ends_its_threads(v1):
    queue = v1.FIFOQueue(1, v1.int32, ())
    v1.train.add_queue_runner(v1.train.QueueRunner(queue, [queue.enqueue(1)]))
    coordinator = v1.train.Coordinator((v1.errors.CancelledError, RuntimeError))
    with v1.Session() as session:
        threads = v1.train.queue_runner.start_queue_runners(coord=coordinator)
        first = session.run(queue.dequeue())
    coordinator.join(threads)
    return first, [thread.is_alive() for thread in threads]


@in_session
def runners_survive_a_meta_graph(v1, session):
    v1.identity(v1.train.range_input_producer(3, 1, False).dequeue(), name="next")
    exported = v1.train.export_meta_graph()
    with v1.Graph().as_default(), v1.Session() as other:
        v1.train.import_meta_graph(exported)
        return all_of(v1, other, "next:0")


@in_session
def a_run_has_a_time_limit(v1, session):
    waiting = v1.FIFOQueue(1, v1.int32).dequeue()
    return raised(session.run, waiting, options=v1.RunOptions(timeout_in_ms=20))


def coordinator(tf):
    group, counted = tf.train.Coordinator(), threading.Semaphore(0)

    def fail():
        with group.stop_on_exception():
            counted.acquire(), counted.acquire()
            raise KeyError("first")

    tf.compat.v1.train.LooperThread.loop(group, 0.001, counted.release)
    thread = threading.Thread(target=fail)
    thread.start()
    states = [raised(group.join, [thread]), group.should_stop(), group.joined]
    group.clear_stop()
    group.request_stop(tf.errors.OutOfRangeError(None, None, "the end"))
    return states, raised(group.join), group.wait_for_stop(0)


@in_session
def accumulators(v1, session):
    dense = v1.ConditionalAccumulator(v1.float32, [2])
    sparse = v1.SparseConditionalAccumulator(v1.float32, [4, 1])
    session.run(dense.set_global_step(1))
    for step, value in enumerate([1.0, 2.0, 6.0]):
        session.run(dense.apply_grad([value, 1.0], step))
        rows = v1.IndexedSlices(v1.constant([[value], [1.0]]), v1.constant([step, 3]))
        session.run(sparse.apply_indexed_slices_grad(rows))
    counts = session.run([dense.num_accumulated(), sparse.num_accumulated()])
    slices = session.run(sparse.take_indexed_slices_grad(2))
    return counts, session.run(dense.take_grad(2)), tuple(slices), sparse.dtype


test_programs = program_tests(
    [
        datasets_keep_their_older_methods,
        reinitializable_iterator,
        feedable_iterator,
        readers,
        reading_in_blocks_and_going_back,
        batches_in_order,
        batches_that_are_filtered,
        shuffled_batches_hold_everything_once,
        an_error_in_a_runner_reaches_the_coordinator,
        closing_a_session_ends_its_threads,
        runners_survive_a_meta_graph,
        a_run_has_a_time_limit,
        coordinator,
        accumulators,
    ]
)
