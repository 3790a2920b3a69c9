"""Gives a user's script the cell's devices, whichever it asks for.

On virtual devices, a script that lists GPUs is shown stand-ins. The frameworks themselves are not,
or they would pick cuDNN kernels. Each patch that overrules the script adds a sentence for the user
to `adjusted`.
"""

import functools
import importlib
import importlib.util
import inspect
import math
import operator
import os
import sys
from typing import Any, Callable, Dict, List, Sequence, Set

import numpy as np

from replicheck_probe._frameworks.adapter import Adapter
from replicheck_probe._hooks import import_hooks
from replicheck_probe._hooks.patching import patch

# Besides the frameworks, which are the packages that `import_hooks` watches.
_NOT_THE_SCRIPT = ("jaxlib", "replicheck_probe")
GPUS_LISTED = "GPU listings: they show the virtual devices"
_DEVICES_REPLACED = "lists of devices: replaced by the devices of each run"


def patch_for_script(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Sends the script's calls of a function to `replacement`, and leaves other calls alone.

    `replacement` gets the real function as its first argument.
    """

    def dispatch(real: Any, *arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        package = caller.partition(".")[0]
        if import_hooks.is_watched(package) or package in _NOT_THE_SCRIPT:
            return real(*arguments, **keywords)
        return replacement(real, *arguments, **keywords)

    patch(owner, name, dispatch)


def _is_gpu(name: Any) -> bool:
    return isinstance(name, str) and name.lower() in ("gpu", "cuda")


def protect_environment(adapter: Adapter, adjusted: Set[str]) -> None:
    """Keeps the script from changing its devices through environment variables.

    It would otherwise use GPUs outside its lease, change the number of virtual devices, or drop
    the flag that asks for deterministic kernels.
    """
    count = "--xla_force_host_platform_device_count"
    given = os.environ.get("XLA_FLAGS", "").split()
    before = [flag for flag in given if flag.startswith("--xla_gpu_deterministic_ops")]
    after = [f"{count}={adapter.count}"] if adapter.kind == "cpu" else []

    def putenv(real: Any, key: Any, value: Any) -> None:
        if os.fsdecode(key) == "CUDA_VISIBLE_DEVICES":
            adjusted.add("the script's CUDA_VISIBLE_DEVICES: ignored")
        elif os.fsdecode(key) == "XLA_FLAGS":
            flags = [flag for flag in os.fsdecode(value).split() if not flag.startswith(count)]
            real(key, " ".join([*before, *flags, *after]))
        else:
            real(key, value)

    patch(os, "putenv", putenv)
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "")


def for_tensorflow(adapter: Adapter, adjusted: Set[str]) -> None:
    """Patches the strategies of `tf.distribute` and the device functions of `tf.config`."""
    tf = sys.modules["tensorflow"]
    virtual = adapter.kind == "cpu"

    def init_mirrored(
        real: Any, strategy: Any, devices: Any = None, cross_device_ops: Any = None, **rest: Any
    ) -> None:
        if devices and list(devices) != adapter.devices():
            adjusted.add(_DEVICES_REPLACED)
        if virtual and cross_device_ops is not None:
            adjusted.add("cross_device_ops: replaced by the default, as it may need GPUs")
            cross_device_ops = None
        real(strategy, adapter.devices(), cross_device_ops, **rest)

    def one_device(real: Any, device: Any, **rest: Any) -> Any:
        return real(adapter.devices()[0], **rest)

    def physical(real: Any, device_type: Any = None) -> Any:
        if device_type is not None and not _is_gpu(device_type):
            return real(device_type)
        adjusted.add(GPUS_LISTED)
        names = (f"/physical_device:GPU:{i}" for i in range(adapter.shown))
        return real(device_type) + [tf.config.PhysicalDevice(name, "GPU") for name in names]

    def logical(real: Any, device_type: Any = None) -> Any:
        if _is_gpu(device_type):
            adjusted.add(GPUS_LISTED)
            return real("CPU") * (adapter.shown // adapter.count)
        return real(device_type)

    def ignore(real: Any, *arguments: Any, **keywords: Any) -> None:
        adjusted.add(f"tf.config's {real.__name__}: ignored")

    def choose(real: Any, devices: Any, device_type: Any = None) -> None:
        # Hiding every GPU is how a JAX script keeps tf.data off the cards.
        if devices == [] and _is_gpu(device_type):
            real(devices, device_type)
        else:
            ignore(real)

    patch(tf.distribute.MirroredStrategy, "__init__", init_mirrored)
    replacements: Dict[str, Callable[..., Any]] = {
        "set_visible_devices": choose,
        "set_logical_device_configuration": ignore,
        "set_virtual_device_configuration": ignore,
        "set_memory_growth": ignore,  # every GPU has it, and TensorFlow lets none differ
    }
    patch_for_script(tf.distribute, "OneDeviceStrategy", one_device)
    if virtual:
        patch_for_script(tf.test, "is_gpu_available", lambda *_, **__: True)
        patch_for_script(tf.test, "gpu_device_name", lambda _: "/device:CPU:0")
        replacements.update(
            list_physical_devices=physical,
            get_visible_devices=physical,
            list_logical_devices=logical,
            get_device_details=lambda *_: {},
        )
    # These are public names, and each release has only some of them in each module. A script
    # cannot call one that is missing, so it needs no patch.
    for owner in (tf.config, tf.config.experimental):
        for name, replacement in replacements.items():
            if hasattr(owner, name):
                patch_for_script(owner, name, replacement)


def _gpus_as_cpus(adjusted: Set[str]) -> Callable[..., Any]:
    """Makes a replacement that asks for "cpu" wherever the script asks for "gpu"."""

    def call(real: Any, *arguments: Any, **keywords: Any) -> Any:
        if any(map(_is_gpu, (*arguments, *keywords.values()))):
            adjusted.add(GPUS_LISTED)
        return real(
            *("cpu" if _is_gpu(value) else value for value in arguments),
            **{key: "cpu" if _is_gpu(value) else value for key, value in keywords.items()},
        )

    return call


def for_jax(adapter: Adapter, adjusted: Set[str]) -> None:
    """Gives a script the devices of the run, whether it asks for GPUs, a number or a mesh."""
    jax = sys.modules["jax"]
    if adapter.kind == "cpu":
        jax.config.update("jax_platforms", "cpu")
        for name in ("devices", "local_devices", "device_count", "local_device_count"):
            patch_for_script(jax, name, _gpus_as_cpus(adjusted))

    def configure(real: Any, name: str, value: Any) -> None:
        if name in ("jax_num_cpu_devices", "jax_platforms", "jax_platform_name"):
            adjusted.add(f"the script's {name}: ignored")
        else:
            real(name, value)

    def fit(real: Any, *arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(real).bind(*arguments, **keywords).arguments
        key = next(iter(given))
        shape = tuple(given[key])
        count = adapter.count * adapter.processes
        if shape and min(shape) >= 0 and given.get("devices") is None:
            whole = [size or 1 for size in shape]  # such as `devices // 8` on fewer
            if functools.reduce(operator.mul, shape) != count:
                given[key] = tuple(fitted_mesh(whole, given.get("axis_names", ()), count))
                adjusted.add(f"the mesh of shape {shape}: {given[key]} on {count}")
        return real(given.pop(key), **given)

    patch_for_script(jax.config, "update", configure)
    meshes = [(jax, "make_mesh")] if hasattr(jax, "make_mesh") else []
    if importlib.util.find_spec("jax.experimental.mesh_utils"):
        meshes.append(
            (importlib.import_module("jax.experimental.mesh_utils"), "create_device_mesh")
        )
    for owner, name in meshes:
        patch_for_script(owner, name, fit)


def shrink_meshes(shown: int) -> None:
    """Shows a JAX script so many devices where it has one, and gives each mesh just that one."""
    jax = sys.modules["jax"]

    def new_mesh(real: Any, kind: Any, devices: Any, *more: Any, **rest: Any) -> Any:
        array = np.asarray(devices)
        return real(kind, array[(slice(1),) * array.ndim] if array.ndim else devices, *more, **rest)

    for name in ("devices", "local_devices"):
        patch_for_script(jax, name, lambda real, *given, **named: real(*given, **named) * shown)
    for name in ("device_count", "local_device_count"):
        patch_for_script(jax, name, lambda *_, **__: shown)
    patch(jax.sharding.Mesh, "__new__", new_mesh)


def fitted_mesh(shape: Sequence[int], axis_names: Sequence[str], count: int) -> List[int]:
    """Keeps as much of each axis as `count` allows, and gives the rest to the batch's axis."""
    batch = next((i for i, name in enumerate(axis_names) if name in ("batch", "data")), 0)
    fitted = [1] * len(shape)
    kept = 2 if shape[batch] % 2 == 0 and count % 4 == 0 else 1  # so that the batch is split too
    count //= kept
    for axis in reversed(range(len(shape))):
        if axis != batch:
            fitted[axis] = math.gcd(int(shape[axis]), count)
            count //= fitted[axis]
    fitted[batch] = count * kept
    return fitted


def for_keras(keras: Any, adapter: Adapter, adjusted: Set[str]) -> None:
    """Patches `keras.distribution`, so that `DataParallel` uses all of the cell's devices."""
    if adapter.kind == "cpu":
        patch_for_script(keras.distribution, "list_devices", _gpus_as_cpus(adjusted))

    def init_on_all_devices(
        real: Any,
        strategy: Any,
        device_mesh: Any = None,
        devices: Any = None,
        *more: Any,
        **rest: Any,
    ) -> None:
        if devices is not None and list(devices) != list(keras.distribution.list_devices()):
            adjusted.add(_DEVICES_REPLACED)
        real(strategy, device_mesh, None, *more, **rest)

    patch(keras.distribution.DataParallel, "__init__", init_on_all_devices)
