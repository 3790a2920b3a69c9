"""Tells code that runs inside a TensorFlow step which rows of the batch its replica has."""

import sys
from typing import Any, Callable, Dict, Hashable, List, Optional, Tuple

import numpy as np

from replicheck_probe._hooks.patching import patch

MAX_RANDOM_OPS = 64  # the random ops of one step that are looked at


class Replicas:
    """Holds the settings of the current step in variables, so that one trace serves all steps."""

    def __init__(self) -> None:
        self._tf = sys.modules["tensorflow"]
        self._variables: Dict[Any, Tuple[Any, Any]] = {}  # by strategy
        self.strategy: Any = None  # that of the call that is being checked, if any
        self.function: Hashable = None  # stands for the function that is being traced or run
        self.is_in_step = False
        self._graph: Any = None
        self._op_counts: Dict[int, int] = {}
        self.on_traced: Optional[Callable[[Any, int], None]] = None  # the graph, and its first op
        patch(self._tf.distribute.Strategy, "run", self._run)

    def use(self, strategy: Optional[Any], function: Hashable) -> None:
        """Starts a call of a function under this strategy. None ends it."""
        tf, self.strategy, self.function = self._tf, strategy, function
        if strategy is not None and strategy not in self._variables:
            for_each_replica = {
                "synchronization": tf.VariableSynchronization.ON_READ,
                "aggregation": tf.VariableAggregation.SUM,
            }
            with strategy.scope():
                self._variables[strategy] = (
                    tf.Variable(np.ones(3, np.float32), trainable=False),
                    tf.Variable(
                        np.zeros((2, MAX_RANDOM_OPS), np.float32), False, **for_each_replica
                    ),
                )
            for variable in self._variables[strategy]:
                variable.is_replichecks = True

    def set_batch(self, size: int, period: int, synchronise: bool) -> None:
        """Describes the next batch. Its rows repeat after `period`."""
        settings, samples = self._variables[self.strategy]
        settings.assign(np.array([size, period, synchronise], np.float32))
        samples.assign(np.zeros(samples.shape, np.float32))

    def samples(self) -> List[Any]:
        """Returns what `note_sample` was given on each replica, since `set_batch`."""
        samples = self._variables[self.strategy][1]
        return [np.array(copy.numpy()) for copy in getattr(samples, "values", [samples])]

    # The rest is for code inside a step.

    @property
    def index(self) -> int:
        context = self._tf.distribute.get_replica_context()
        return int(self._tf.get_static_value(context.replica_id_in_sync_group)) if context else 0

    @property
    def can_communicate(self) -> bool:
        """Whether replicas can wait for each other. In a branch, loop or inner function, not."""
        return bool(self._tf.compat.v1.get_default_graph() is self._graph)

    def synchronises(self) -> Any:
        return self._variables[self.strategy][0][2] > 0

    def next_random_op(self) -> int:
        """Numbers this replica's random ops from 0."""
        number = self._op_counts.get(self.index, 0)
        self._op_counts[self.index] = number + 1
        return number

    def row_numbers(self, length: Any) -> Tuple[Any, Any]:
        """Numbers the rows of an array by their place in the global batch, if they have one.

        Also returns 1 for an array with a row for each of this replica's rows, 2 for one with a row
        for each row of the global batch, and 0 for any other, whose rows all get the number 0.
        """
        tf = self._tf
        rows, period, _ = tf.unstack(tf.cast(self._variables[self.strategy][0], tf.int32))
        share = -(-rows // self.strategy.num_replicas_in_sync)  # as tf.distribute splits a batch
        first = tf.minimum(self.index * share, rows)
        is_share = tf.cast(tf.equal(length, tf.minimum(share, rows - first)), tf.int32)
        is_whole = tf.cast(tf.equal(length, rows), tf.int32) * (1 - is_share)
        numbers = (is_share + is_whole) * tf.range(length) + is_share * first
        return numbers % period, is_share + 2 * is_whole

    def note_sample(self, number: int, sample: Any, layout: Any) -> None:
        """Keeps one real random number of an op, and the second result of `row_numbers`."""
        tf = self._tf
        column = tf.stack([tf.cast(sample, tf.float32), tf.cast(layout, tf.float32)])
        self._variables[self.strategy][1].assign_add(
            column[:, None] * tf.one_hot(number, MAX_RANDOM_OPS)
        )

    def _run(self, real: Any, strategy: Any, *arguments: Any, **keywords: Any) -> Any:
        if strategy is not self.strategy or self.is_in_step:
            return real(strategy, *arguments, **keywords)
        self._graph, self._op_counts = self._tf.compat.v1.get_default_graph(), {}
        self.is_in_step = True
        on_traced = None if self._tf.executing_eagerly() else self.on_traced
        first = len(self._graph.get_operations()) if on_traced else 0
        try:
            result = real(strategy, *arguments, **keywords)
            if on_traced:
                on_traced(self._graph, first)
            return result
        finally:
            self.is_in_step = False
