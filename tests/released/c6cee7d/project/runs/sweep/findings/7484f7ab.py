# lax.reduce_window(x, -np.inf, lax.max, (3, 2), (1, 1), "SAME"), jax.grad
#
# On 4 virtual CPU devices, result/0 is off by 48.7% from that on one device (norm 0.88x)
#
# Found by `replicheck sweep` on jax 0.12.1. It runs with `python` alone.
import faulthandler
import os

os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P


def run(devices, random):
    mesh = Mesh(np.array(devices).reshape(-1), ("a",))

    def compute(x):
        return lax.reduce_window(x, -np.inf, lax.max, (3, 2), (1, 1), "SAME")

    def total(x):
        results = jax.tree_util.tree_leaves(compute(x))
        floats = [jnp.real(v) for v in results if jnp.issubdtype(v.dtype, jnp.inexact)]
        return sum((v * np.cos(np.arange(v.size)).reshape(v.shape)).sum() for v in floats)

    gradient = jax.grad(total, argnums=[0])

    x = random.normal(size=(8, 12)).astype(jnp.float32)
    x = jax.device_put(x, NamedSharding(mesh, P("a", None)))
    results = jax.jit(gradient)(x)
    return {f"result/{i}": v for i, v in enumerate(jax.tree_util.tree_leaves(results))}


def values_on(devices):
    print("On", len(devices), "device(s):", flush=True)
    faulthandler.dump_traceback_later(60, exit=True)  # ends a hang
    return {name: np.array(value) for name, value in run(devices, np.random.RandomState(0)).items()}


devices = jax.devices()[:4]
one = values_on(devices[:1])
print("It works on one device.", flush=True)
several = values_on(devices)

for name, limit in {'result/0': 0.0001}.items():
    print(f"{name} on one device:\n{one.get(name)}\n{name} on 4:\n{several.get(name)}")
    assert name in one and name in several, f"several devices differ from one: only one run has {name}"
    wanted, value = one[name].astype(complex), several[name].astype(complex)
    assert value.shape == wanted.shape, f"several devices differ from one: {name} has another shape"
    is_number = np.isfinite(wanted)
    allowed = 0 if one[name].dtype.kind in "biu" else limit * np.linalg.norm(wanted[is_number])
    assert np.linalg.norm((value - wanted)[is_number]) <= allowed, f"several devices differ from one: {name}"
print("It works on 4 devices too.")
