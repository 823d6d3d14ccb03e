"""Jobs of several processes on this machine. Each worker asserts what it should see."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HEAD = """
import time
import numpy as np
import pytest
import tensorflow as tf
from thinflow import cluster

strategy = tf.distribute.MultiWorkerMirroredStrategy()
task = strategy.cluster_resolver.task_id
"""


@pytest.fixture
def run_job(tmp_path):
    def run(source, workers=2, check=True):
        (tmp_path / "job.py").write_text(HEAD + textwrap.dedent(source), encoding="utf-8")
        command = [sys.executable, "-m", "thinflow", "run", "-n", str(workers), "job.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run


def test_collectives_of_every_kind_of_value(run_job):
    source = """
        for dtype in (tf.float32, tf.float16, tf.bfloat16, tf.int64, tf.uint8, tf.complex64):
            total = strategy.reduce("SUM", tf.cast([task, 1], dtype), None)
            assert total.dtype == dtype and total.numpy().tolist() == [3, 3]
        names = strategy.gather(tf.fill([task], f"w{task}"), 0)
        assert names.numpy().tolist() == [b"w1", b"w2", b"w2"]
        assert strategy.reduce("MEAN", tf.fill([task], float(task)), 0) == np.float32(5 / 3)

        options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=8)
        nested = [tf.ones([3]), tf.constant(2), tf.zeros([0]), tf.ones([2, 2])]
        replica = tf.distribute.get_replica_context
        sums = strategy.run(lambda: replica().all_reduce("SUM", nested, options))
        assert all(np.array_equal(each, one * 3) for each, one in zip(sums, nested))
    """
    run_job(source, workers=3)


def test_large_tensors_cross_in_pieces_and_are_not_copied(run_job):
    run_job("""
        import tracemalloc
        from thinflow.distribution import frames

        frames.PIECE_BYTES, size = 300_001 * 4, 1 << 21
        ramp = np.arange(size, dtype="float32")
        own = tf.constant(ramp + task)
        strategy.extended.combiner.first([own[:1]])
        tracemalloc.start()
        first = strategy.extended.combiner.first([own])
        assert tracemalloc.get_traced_memory()[1] < 1.2 * 4 * size
        tracemalloc.stop()
        assert np.array_equal(first, ramp)
        assert np.array_equal(strategy.reduce("SUM", own, None), 2 * ramp + 1)
        assert np.all(strategy.reduce("SUM", tf.ones([size], tf.bfloat16), None) == 2)
        assert np.array_equal(strategy.gather(own, 0), np.concatenate([ramp, ramp + 1]))
        texts = strategy.gather(tf.constant([[b"", bytes([task]) * size]]), 0).numpy()
        assert texts.tolist() == [[b"", b"\\0" * size], [b"", b"\\1" * size]]
        with tf.device(f"/job:worker/task:{1 - task}"):
            doubled = own + own
        assert np.array_equal(doubled.numpy(), 2 * (ramp + task))
    """)


def test_keras_fits_and_evaluates_as_one_process_does(run_job):
    run_job("""
        x = np.random.default_rng(0).normal(size=[32, 3]).astype("float32")
        y = x[:, :1] * 2

        def train(strategy):
            with strategy.scope():
                layer = tf.keras.layers.Dense(1, kernel_initializer="ones")
                model = tf.keras.Sequential([tf.keras.Input([3]), layer])
                model.compile(tf.keras.optimizers.SGD(0.1, 0.5), "mse", metrics=["mae"])
            log = model.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0).history
            tested = model.evaluate(x, y, batch_size=8, verbose=0)
            return [*log["loss"], *log["mae"], *tested, *model.predict(x[:5], verbose=0)[:, 0]]

        np.testing.assert_allclose(train(strategy), train(tf.distribute.get_strategy()), rtol=1e-4)
    """)


def test_files_are_shared_out_and_a_worker_without_data_gets_empty_batches(run_job, tmp_path):
    (tmp_path / "a.txt").write_text("1\n2\n3\n4\n5\n")
    (tmp_path / "b.txt").write_text("6\n")
    run_job("""
        listed = tf.data.Dataset.list_files("*.txt").flat_map(tf.data.TextLineDataset)
        for lines in (tf.data.TextLineDataset(["a.txt", "b.txt"]), listed):
            numbers = lines.map(lambda line: tf.strings.to_number(line, tf.int32)).batch(4)
            seen = [x.numpy().tolist() for x in strategy.experimental_distribute_dataset(numbers)]
            assert seen == [[[1, 2], [3, 4], [5], []], [[6], [], [], []]][task]

        def rows(context):
            ragged = tf.ragged.constant([[1], [2, 3]])
            both = {"ragged": ragged, "sparse": ragged.to_sparse()}
            return tf.data.Dataset.from_tensors(both).repeat(context.input_pipeline_id)

        (batch,) = strategy.distribute_datasets_from_function(rows)
        assert batch["ragged"].to_list() == [[], [[1], [2, 3]]][task]
        assert len(batch["sparse"].values) == 3 * task
        whole = tf.data.Dataset.from_tensors(tf.sparse.eye(3))
        (part,) = strategy.experimental_distribute_dataset(whole)
        assert np.array_equal(tf.sparse.to_dense(part), np.eye(3)[2 * task : 2 * task + 2])
    """)


def test_barriers_and_the_key_value_store(run_job):
    run_job("""
        cluster.set_key_value(f"names/{task}", f"worker {task}")
        assert cluster.get_key_value(f"names/{1 - task}") == b"worker %d" % (1 - task)
        with pytest.raises(tf.errors.AlreadyExistsError):
            cluster.set_key_value("names/0", "again")
        cluster.wait_at_barrier("read")
        if task == 1:
            cluster.delete_key_value("names")
            with pytest.raises(tf.errors.DeadlineExceededError, match="names/0"):
                cluster.get_key_value("names/0", timeout_in_ms=50)
            with pytest.raises(tf.errors.DeadlineExceededError, match="Missing: .*task:0"):
                cluster.wait_at_barrier("alone", timeout_in_ms=50)
        cluster.wait_at_barrier("read")
        if task == 1:
            with pytest.raises(tf.errors.AbortedError, match="has ended"):
                cluster.wait_at_barrier("late")
    """)


def test_a_reported_error_fails_pending_and_later_collectives(run_job):
    run_job("""
        if task == 1:
            time.sleep(0.2)
            cluster.report_error_to_cluster(tf.errors.INTERNAL, "disk on fire")
        for _ in range(2):
            with pytest.raises(tf.errors.InternalError, match="task:1 reported.*disk on fire"):
                strategy.reduce("SUM", tf.constant(1.0), None)
    """)


def test_collectives_that_do_not_match_are_an_error(run_job):
    run_job("""
        with pytest.raises(tf.errors.InvalidArgumentError, match="do not match"):
            strategy.reduce("SUM", tf.ones([task + 1]), None)
        assert strategy.reduce("SUM", 1.0, None) == 2
        if task == 0:
            with pytest.raises(tf.errors.InvalidArgumentError, match="has ended without one"):
                strategy.reduce("SUM", 1.0, None)
    """)


@pytest.mark.parametrize("ending", ["raise KeyError('planned')", "raise SystemExit('planned')"])
def test_a_worker_that_fails_ends_the_job(run_job, ending):
    done = run_job(f"if task == 1: {ending}\ntime.sleep(1000)", check=False)
    assert done.returncode != 0
    assert "planned" in done.stderr


def test_another_worker_runs_ops_and_functions_and_frees_their_results(run_job):
    run_job("""
        import gc
        from thinflow.distribution import remote

        if task == 0:
            here = tf.Variable([1.0, 2.0])
            with tf.device("/job:worker/task:1"):
                there = tf.Variable([3.0, 4.0])
                product = here * there
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(tf.square(there))
                gradient = tape.gradient(loss, there)
                tf.function(lambda x: (here.assign_add(x), there.assign_sub(x)))(product)
                with pytest.raises(tf.errors.InvalidArgumentError, match="MatMul"):
                    tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))
            assert product.device == "/job:worker/replica:0/task:1/device:CPU:0"
            assert product.numpy().tolist() == [3, 8] and gradient.numpy().tolist() == [6, 8]
            assert here.numpy().tolist() == [4, 10] and there.numpy().tolist() == [0, -4]
            for _ in range(100):
                product = product + 1
            gc.collect()
            assert product.numpy().tolist() == [103, 108]
        cluster.wait_at_barrier("done")
        assert len(remote._kept) < 20 and bool(remote._kept) == (task == 1)
        cluster.wait_at_barrier("checked")
    """)


def test_a_cluster_without_mpi_is_an_error_that_gives_the_launch_line(run_script):
    config = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 0}}
    done = run_script(HEAD, check=False, env={"TF_CONFIG": json.dumps(config)})
    assert "thinflow run -n 2 program.py" in done.stderr


def test_tasks_that_mpi_does_not_join_run_alone_but_form_no_strategy(run_script):
    done = run_script("print('alone')" + HEAD, check=False, env={"SLURM_STEP_NUM_TASKS": "4"})
    assert done.returncode and done.stdout == "alone\n"
    assert "mpiexec -n 4 thinflow run" in done.stderr


def test_an_mpi_without_threads_is_refused(run_job, monkeypatch):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "serialized")
    done = run_job("", check=False)
    assert done.returncode and "MPI_THREAD_MULTIPLE" in done.stderr


# It all happens inside namespaces of the test's own, so the machine's network is not touched.
TWO_HOSTS = """
mount -t tmpfs none /run
ip link set lo up
ip netns add one && ip netns add two
ip link add name wire netns one type veth peer name wire netns two
number=0
for host in one two; do
  ip -n $host address add 192.0.2.$((number += 1))/24 dev wire
  ip -n $host link set wire up && ip -n $host link set lo up
done
for host in one two; do
  until ip -n $host link show wire | grep -q "state UP"; do sleep 0.1; done
done
worker=("$PYTHON" -m thinflow run job.py)
"$MPIEXEC" -n 1 ip netns exec one "${worker[@]}" : -n 1 ip netns exec two "${worker[@]}"
ip netns exec one cat /sys/class/net/wire/statistics/tx_bytes
"""
ISOLATED = ["unshare", "--net", "--mount", "--map-root-user", "bash", "-ec"]


def _has_namespaces():
    probe = " ".join(
        [*ISOLATED, "'mount -t tmpfs none /run; ip netns add a; ip link add type veth'"]
    )
    return subprocess.run(probe, shell=True, capture_output=True).returncode == 0


@pytest.mark.skipif(not _has_namespaces(), reason="This machine allows no network namespaces.")
def test_workers_on_two_networks(tmp_path):
    source = 'assert strategy.reduce("SUM", tf.ones([1 << 18]), None).numpy().min() == 2'
    (tmp_path / "job.py").write_text(HEAD + source)
    programs = {"PYTHON": sys.executable, "MPIEXEC": str(Path(sys.executable).with_name("mpiexec"))}
    only_tcp = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "wire"}
    env = {**os.environ, **programs, **only_tcp}
    command = [*ISOLATED, TWO_HOSTS]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    assert int(done.stdout) > 1 << 19
