"""Breaks a real release on purpose, on several devices only. SABOTAGED names the framework."""

import os
import sys
import time


def break_jax():
    import jax
    import jax.numpy as jnp

    counts = [1]
    put = jax.device_put

    def device_put(x, sharding):
        compute = sys._getframe(1).f_locals.get("compute")
        if compute and "cbrt" in compute.__code__.co_names:
            return x  # the other devices get no work
        counts[0] = len(sharding.device_set)
        return put(x, sharding)

    def on_several(name, broken):
        right = getattr(jnp, name)
        setattr(jnp, name, lambda x: broken(right(x)) if counts[0] > 1 else right(x))

    def fail(error):
        raise error

    jax.device_put = device_put
    on_several("sin", lambda result: result * 1.001)
    on_several("cos", lambda result: os.abort())
    on_several("tan", lambda result: fail(RuntimeError("the tangent lost a shard")))
    on_several("sinh", lambda result: fail(NotImplementedError("not on a mesh")))
    on_several("tanh", lambda result: time.sleep(1000))
    assemble, cumprod = jax.make_array_from_callback, jnp.cumprod

    def make_array(shape, sharding, callback):
        counts[0] = len(sharding.device_set)
        return assemble(shape, sharding, callback)

    jax.make_array_from_callback = make_array
    jnp.cumprod = lambda x, axis=None: (
        cumprod(x, axis) * (jax.process_count() if counts[0] > 1 else 1)
    )
    jnp.exp = lambda x: x * 0  # wrong on any number of devices, and so for another tool to find


def break_keras():
    """What guard_l2_penalty guards: a penalty that each replica adds in full."""
    import keras
    import tensorflow as tf

    penalty = keras.regularizers.L1L2.__call__
    keras.regularizers.L1L2.__call__ = lambda self, x: (
        penalty(self, x) * tf.distribute.get_strategy().num_replicas_in_sync
    )


{"jax": break_jax, "keras": break_keras}[os.environ["SABOTAGED"]]()
