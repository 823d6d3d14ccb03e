"""TensorFlow's name for `thinflow.monitoring`."""

from thinflow.runtime.monitoring import (
    BoolGauge,
    BoolGaugeCell,
    Buckets,
    Counter,
    CounterCell,
    ExponentialBuckets,
    IntGauge,
    IntGaugeCell,
    Metric,
    MonitoredTimer,
    Sampler,
    SamplerCell,
    StringGauge,
    StringGaugeCell,
    monitored_timer,
)

__all__ = [
    "BoolGauge",
    "BoolGaugeCell",
    "Buckets",
    "Counter",
    "CounterCell",
    "ExponentialBuckets",
    "IntGauge",
    "IntGaugeCell",
    "Metric",
    "MonitoredTimer",
    "Sampler",
    "SamplerCell",
    "StringGauge",
    "StringGaugeCell",
    "monitored_timer",
]
