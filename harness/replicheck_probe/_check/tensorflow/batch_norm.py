"""Lets BatchNormalization take its statistics from the global batch, or from each replica.

On TensorFlow it takes them from each replica, which changes every gradient. With the global batch,
other faults show. Running a step both ways measures the effect.
"""

import sys
from typing import Any, List, Set, Tuple

from replicheck_probe._check.tensorflow.replicas import Replicas
from replicheck_probe._frameworks.private.keras import MOMENTS
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch


class BatchNorms:
    def __init__(self, replicas: Replicas, adjusted: Set[str]) -> None:
        self._tf = sys.modules["tensorflow"]
        self._replicas = replicas
        self._adjusted = adjusted
        self._patched: Set[type] = set()
        self.in_training: Set[int] = set()  # the ids of the layers that have used batch statistics
        self.fixed: Set[int] = set()  # and of those that were given constants

    def watch(self, layers: List[Any]) -> None:
        for layer in layers:
            names = {kind.__name__ for kind in type(layer).__mro__}
            if MOMENTS.owner not in names or getattr(layer, "synchronized", False):
                continue
            if hasattr(layer, "fused"):  # the fused kernel of Keras 2 hides the statistics
                layer.fused = False
            if self._patched.isdisjoint(type(layer).__mro__):
                self._patched.add(type(layer))
                patch(type(layer), MOMENTS.name, self._moments)

    def _moments(self, real: Any, layer: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        own = real(layer, inputs, *arguments, **keywords)
        if not self._replicas.is_in_step or getattr(layer, "synchronized", False):
            return own
        with own_code("synchronising BatchNormalization"):
            masks = [a for a in (*arguments, *keywords.values()) if self._tf.is_tensor(a)]
            return self._chosen(layer, inputs, masks, own)

    def _chosen(self, layer: Any, inputs: Any, masks: Any, own: Tuple[Any, Any]) -> Any:
        tf, replicas = self._tf, self._replicas
        if not replicas.can_communicate:
            self._adjusted.add("BatchNormalization in a loop or a tf.function: statistics fixed")
            self.fixed.add(id(layer))
            shared = (tf.zeros_like(own[0]), tf.ones_like(own[1]))
        elif replicas.strategy.num_replicas_in_sync > 1:
            self._adjusted.add("BatchNormalization: synchronised, and then measured as written")
            count = tf.math.count_nonzero(masks[0]) if masks else tf.shape(inputs)[0]
            shared = self._combined(tf.cast(count, own[0].dtype), *own)
        else:
            return own
        self.in_training.add(id(layer))
        synchronises = replicas.synchronises()
        return tuple(tf.where(synchronises, new, old) for new, old in zip(shared, own))

    def _combined(self, count: Any, mean: Any, variance: Any) -> Tuple[Any, Any]:
        """Returns the mean and the variance of all replicas' rows."""
        tf = self._tf
        context = tf.distribute.get_replica_context()
        own = tf.where(count > 0, tf.stack([count + tf.zeros_like(mean), mean, variance]), 0)
        place = tf.one_hot(self._replicas.index, context.num_replicas_in_sync, dtype=mean.dtype)
        place = tf.reshape(place, [-1] + [1] * own.shape.rank)
        counts, means, variances = tf.unstack(self._all_summed(place * own), 3, axis=1)
        shares = tf.stop_gradient(tf.math.divide_no_nan(counts, tf.reduce_sum(counts, 0)))
        whole = tf.reduce_sum(shares * means, 0)
        return whole, tf.reduce_sum(shares * (variances + tf.square(means - whole)), 0)

    def _all_summed(self, own: Any) -> Any:
        """As `all_reduce`, which walks the whole graph at each call and so takes minutes to trace.

        It looks for variables from its result back to its arguments. Here the sum is an argument.
        """
        tf = self._tf

        def summed(part: Any) -> Any:
            def merge(strategy: Any, parts: Any) -> Any:
                return strategy.extended.reduce_to("SUM", parts, parts)

            return tf.stop_gradient(tf.distribute.get_replica_context().merge_call(merge, (part,)))

        def with_gradient(part: Any, total: Any) -> Any:
            return tf.identity(total), lambda above: (summed(above), None)

        return tf.custom_gradient(with_gradient)(own, summed(own))
