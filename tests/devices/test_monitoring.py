"""Metrics, thinflow's own counts, and their export."""

import concurrent.futures
import importlib
import time

import prometheus_client
import pytest

import thinflow as tf
from oracle import program_tests
from thinflow.api import monitoring
from thinflow.dropin.private import module as private_module


def private(tf):
    if tf.__name__ == "thinflow":
        return private_module("python.eager.monitoring")
    return importlib.import_module("tensorflow.python.eager.monitoring")


def counter(tf):
    metric = private(tf).Counter("/test/counter", "", "a", "b")
    metric.get_cell("x", "y").increase_by(2)
    metric.get_cell("x", "y").increase_by(3)
    return metric.get_cell("x", "y").value(), metric.get_cell("y", "x").value()


def gauges(tf):
    seen = []
    for kind, value in (("IntGauge", -4), ("StringGauge", "on"), ("BoolGauge", True)):
        metric = getattr(private(tf), kind)(f"/test/{kind}", "")
        seen.append(metric.get_cell().value())
        metric.get_cell().set(value)
        seen.append(metric.get_cell().value())
    return seen


def sampler(tf):
    metric = private(tf).Sampler("/test/sampler", private(tf).ExponentialBuckets(1, 2, 3), "")
    for value in (-1, 1, 2, 3.5, 100):
        metric.get_cell().add(value)
    h = metric.get_cell().value()
    return h.min, h.max, h.num, h.sum, h.sum_squares, list(h.bucket), list(h.bucket_limit)


def wrong_labels(tf):
    return private(tf).Counter("/test/labels", "", "a").get_cell()


test_as_tensorflow = program_tests([counter, gauges, sampler, wrong_labels])


def test_a_name_is_taken_while_its_metric_lives():
    first = monitoring.Counter("/test/name", "")
    with pytest.raises(tf.errors.AlreadyExistsError, match="/test/name"):
        monitoring.IntGauge("/test/name", "")
    del first
    assert monitoring.IntGauge("/test/name", "").get_cell().value() == 0


def test_threads_lose_no_count_and_a_counter_never_falls():
    metric = monitoring.Counter("/test/threads", "", "label")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        pool.map(lambda _: [metric.get_cell("a").increase_by(1) for _ in range(1000)], range(4))
    assert metric.get_cell("a").value() == 4000
    with pytest.raises(ValueError, match="cannot decrease"):
        metric.get_cell("a").increase_by(-1)


def test_a_timer_counts_a_nested_section_once():
    metric = monitoring.Counter("/test/time", "", "part")
    outer, inner, call = map(metric.get_cell, "abc")
    with monitoring.MonitoredTimer(outer, "load"), monitoring.MonitoredTimer(inner, "load", True):
        monitoring.monitored_timer(call)(time.sleep)(0.002)
    assert outer.value() >= call.value() >= 2000 and inner.value() == 0


def test_prometheus_shows_every_kind():
    registry = prometheus_client.CollectorRegistry()
    monitoring.export_to_prometheus(registry)
    monitoring.export_to_prometheus(registry)
    requests = monitoring.Counter("/app/requests", "Requests.", "route")
    ready, build = monitoring.BoolGauge("/app/ready", ""), monitoring.StringGauge("/app/build", "")
    delay = monitoring.Sampler("/app/delay", monitoring.Buckets([1, 10]), "")
    requests.get_cell("/x").increase_by(2)
    ready.get_cell().set(True)
    build.get_cell().set("v1")
    delay.get_cell().add(5)
    lines = prometheus_client.generate_latest(registry).decode().splitlines()
    assert lines.count('app_requests_total{route="/x"} 2.0') == 1
    assert {"app_ready 1.0", 'app_build_info{value="v1"} 1.0', "app_delay_sum 5.0"} <= set(lines)
    assert {'app_delay_bucket{le="1.0"} 0.0', 'app_delay_bucket{le="+Inf"} 1.0'} <= set(lines)
    assert registry.get_sample_value("thinflow_traces_total") is not None


def test_thinflow_counts_its_own_work(run_script, tmp_path):
    source = """
        import tensorflow as tf

        f = tf.function(lambda x: tf.strings.as_string(tf.sin(x)))
        for _ in range(3):
            f(tf.ones([100]))
        for name in ("traces", "compilations", "host_steps", "compiled_kernels", "cache_hits"):
            print(getattr(tf.monitoring, name).get_cell().value())
    """
    env = {"THINFLOW_CACHE_DIR": str(tmp_path / "cache")}
    cold, warm = (list(map(int, run_script(source, env=env).stdout.split())) for _ in range(2))
    assert cold[:3] == warm[:3] == [1, 1, 3]
    assert cold[3] == warm[4] > 0 and cold[4] == warm[3] == 0
