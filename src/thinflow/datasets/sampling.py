"""Transformations that draw from several datasets, or resample one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.static import constant_value
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import TensorSpec
from thinflow.datasets.base import checked, make
from thinflow.datasets.batching import Batching
from thinflow.datasets.ordering import Ordering, common_element_spec
from thinflow.ops.random.seeds import call_seeded

_ESTIMATE_BATCH = 32
_PRIOR_COUNT = 10


def _drawn(logits: Any, seed: Any) -> Any:
    """What `StatelessMultinomial` draws, in ops that compile."""
    logits = raw.Cast(logits, DstT=dtypes.float64)
    logits = raw.SelectV2(raw.IsFinite(logits), logits, np.float64(-np.inf))
    totals = raw.Cumsum(raw.Exp(logits - raw.Max(logits, 0)), 0)
    share = raw.StatelessRandomUniform([1], seed, dtype=dtypes.float64)
    return raw.Sum(raw.Cast(totals <= share * totals[-1], DstT=dtypes.int64), 0)


class Sampling(Ordering, Batching):
    @classmethod
    def choose_from_datasets(
        cls, datasets: Sequence[Any], choice_dataset: Any, stop_on_empty_dataset: bool = True
    ) -> Self:
        """For each number in `choice_dataset`, the next element of that one of `datasets`."""
        if not datasets:
            raise ValueError("Invalid `datasets`: there has to be at least one.")
        choice = checked(choice_dataset, "`choice_dataset`").element_spec
        if not TensorSpec((), dtypes.int64).is_compatible_with(choice):
            raise TypeError(f"`choice_dataset` must hold int64 scalars, not {choice}.")
        inputs = [checked(each, "Each of `datasets`") for each in datasets]
        return make(
            "DirectedInterleaveDataset",
            common_element_spec(inputs, "`datasets`"),
            choice_dataset._variant_tensor,
            [each._variant_tensor for each in inputs],
            sources=[choice_dataset, *inputs],
            stop_on_empty_dataset=stop_on_empty_dataset,
        )

    @classmethod
    def sample_from_datasets(
        cls,
        datasets: Sequence[Any],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Self:
        """Each element from one of `datasets`, which is drawn in proportion to `weights`."""
        if not datasets:
            raise ValueError("Invalid `datasets`: there has to be at least one.")
        if isinstance(weights, Batching):
            logits: Any = weights.map(lambda *each: raw.Log(_vector(each)))
        else:
            datasets, constant = _weighted(datasets, weights)
            if len(datasets) == 1:
                return datasets[0]
            logits = cls.from_tensors(constant).repeat()
        seeds = cls.random(seed, rerandomize_each_iteration).batch(2, drop_remainder=True)
        choices = cls.zip(logits, seeds).map(_drawn)
        return cls.choose_from_datasets(datasets, choices, stop_on_empty_dataset)

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Any,
        initial_dist: Any = None,
        seed: Any = None,
        name: str | None = None,
    ) -> Self:
        """Pairs of a class and an element, some dropped so that classes follow `target_dist`."""
        target = raw.Cast(target_dist, DstT=dtypes.float32)
        classes = self.map(class_func, name=name)
        labelled = self.zip(classes, self)
        if initial_dist is None:
            shares = _estimates(classes, target.shape[0])
        else:
            initial = raw.Cast(initial_dist, DstT=dtypes.float32)
            shares = self.from_tensors(initial).repeat()

        def accepted(shares: Any, pair: Any) -> Any:
            scalar = convert_to_tensor([], dtypes.int32)
            draw = call_seeded(raw.RandomUniform, [scalar], seed, None, dtype=dtypes.float32)
            return draw < _mixture(shares, target)[0][pair[0]]

        kept = self.zip(shares, labelled).filter(accepted).map(lambda _, pair: pair)
        unfiltered = None if initial_dist is None else constant_value(_mixture(initial, target)[1])
        if unfiltered is not None and unfiltered in (0, 1):
            return labelled if unfiltered else kept

        def weights(shares: Any) -> Any:
            share = _mixture(shares, target)[1]
            return share, 1.0 - share

        return self.sample_from_datasets([labelled, kept], shares.map(weights), seed, True)


def _vector(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 else convert_to_tensor(list(parts))


def _weighted(datasets: Sequence[Any], weights: Any) -> tuple[Sequence[Any], Any]:
    """The datasets that can be drawn, and the logits of drawing them."""
    if weights is None:
        return datasets, convert_to_tensor([1.0] * len(datasets))
    count = weights.shape[0] if isinstance(weights, Tensor) else len(weights)
    if count not in (None, len(datasets)):
        raise ValueError(f"There are {count} `weights` for {len(datasets)} `datasets`.")
    if not isinstance(weights, Tensor):
        pairs = list(zip(datasets, weights, strict=True))
        pairs = [pair for pair in pairs if pair[1] > 0] or pairs[:1]
        datasets, weights = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    weights = convert_to_tensor(weights)
    if weights.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"`weights` must be float32 or float64, not {weights.dtype.name}.")
    return datasets, raw.Log(weights)


def _mixture(shares: Any, target: Any) -> tuple[Any, Any]:
    """The chance of accepting each class, and the share to take from the unfiltered dataset.

    Mixing in unfiltered elements reaches the same distribution while rejecting fewer.
    """
    ratios = target / (shares + np.finfo(np.float32).tiny)
    least, most = raw.Min(ratios, 0), raw.Max(ratios, 0)
    return (ratios - least) / (most - least), least


def _estimates(classes: Any, count: int) -> Any:
    """For each element, the shares of the classes among those seen so far."""

    def update(counts: Any, batch: Any) -> Any:
        one, zero = (convert_to_tensor(value, dtypes.int64) for value in (1, 0))
        counts = counts + raw.Sum(raw.OneHot(batch, count, one, zero), 0)
        shares = raw.Cast(counts / raw.Sum(counts, 0), DstT=dtypes.float32)
        return counts, raw.Tile(shares[None], [_ESTIMATE_BATCH, 1])

    prior = convert_to_tensor([_PRIOR_COUNT] * count, dtypes.int64)
    return classes.batch(_ESTIMATE_BATCH).scan(prior, update).unbatch()
