"""JAX, alone or under Keras."""

import contextlib
import itertools
import os
import re
from typing import Any, Dict, Iterable, List, Set

import numpy as np

from replicheck_probe._frameworks import device_mapping
from replicheck_probe._frameworks.adapter import Adapter
from replicheck_probe._frameworks.private import jax as private
from replicheck_probe._hooks.errors import own_code

# What copies an array to the devices, or one part of it back: in HLO's names, and in JAX's.
_MOVING_OPS = re.compile(
    "parameter|constant|copy|bitcast|reshape|broadcast|slice|dynamic-slice|concatenate|convert"
    "|transpose|tuple|get-tuple-element|fusion|all-gather|partition-id"
)
_MOVING_PRIMITIVES = re.compile(
    "gather|slice|dynamic_slice|squeeze|reshape|broadcast_in_dim|concatenate|stack|copy"
    "|convert_element_type|transpose|device_put|sharding_constraint|reshard|shard_map"
)
_COLLECTIVE = re.compile(r" (all-[a-z-]+|reduce-scatter|collective-[a-z-]+)\(")


class FrameworkAdapter(Adapter):
    """Learns which devices work from the programs that JAX runs and the arrays that it holds."""

    def set_up(self, seed: int) -> None:
        if self.kind == "cpu":
            count = f"--xla_force_host_platform_device_count={self.count}"
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {count}".strip()
        import jax

        self._jax = jax
        self._working: Set[str] = set()  # they computed, or hold a part of an array of their own
        self._holding: Set[str] = set()  # they hold any array, even a copy
        self._has_computed = False
        self.versions["jax"] = jax.__version__
        private.patch_execution(self._execute)

    def map_devices(self, adjusted: Set[str]) -> None:
        device_mapping.for_jax(self, adjusted)

    def devices(self) -> List[Any]:
        self.report_devices()
        return list(self._jax.local_devices())

    def found(self) -> List[str]:
        return list(self._names_by_device().values())

    def product(self, index: int, a: Any, b: Any) -> Any:
        device = self._jax.local_devices()[index]
        result = self._jax.device_put(a, device) @ self._jax.device_put(b, device)
        return np.array(result)  # a copy: a live array would count as the script's

    def forget_use(self) -> None:
        super().forget_use()
        self._working, self._holding, self._has_computed = set(), set(), False

    def update_used(self) -> None:
        """Counts the devices that computed, or that hold a shard of their own.

        A case may be only about placing data, so while nothing has computed, a copy counts too.
        """
        if not self.is_for_script and len(self._working) < self.count:
            for array in self._live_arrays():
                names = self._names_of(array.devices())
                self._holding |= names
                if not names <= self._working and _has_distinct_shards(array):
                    self._working |= names
        self.used = set(self._working)
        if not self._has_computed:
            self.used |= self._holding

    def _live_arrays(self) -> Any:
        """Returns the arrays that exist now, or none if JAX has not started its devices.

        Asking would start the devices, and a script may have imported JAX never to use it. Old
        releases have no `live_arrays`, and there only computing counts as use.
        """
        if private.has(private.STARTED_BACKENDS) and not private.STARTED_BACKENDS.load():
            return ()
        return self._jax.live_arrays() if hasattr(self._jax, "live_arrays") else ()

    def _note_execution(self, executable: Any, arrays: Iterable[Any]) -> None:
        """Counts a program's devices as working, unless it only moved data."""
        devices = executable.local_devices()
        names = self._names_of(devices)
        if names <= self._working and not (self.on_program and len(devices) > 1):
            return
        program = "".join(module.to_string() for module in executable.hlo_modules())
        if self.on_program:
            self.on_program(program)
        if not _only_moves_data(program):
            self._has_computed = True
            if len(devices) == 1 or not self.is_for_script or _is_shared(program, arrays):
                self._working |= names
        elif len(devices) > 1:
            self.update_used()  # while what it moved is still alive

    def _names_of(self, devices: Iterable[Any]) -> Set[str]:
        names = self._names_by_device()
        return {names[device] for device in devices if device in names}

    def _names_by_device(self) -> Dict[Any, str]:
        """Names the local devices by position, because a device's id depends on its process."""
        return {d: f"{d.platform}:{i}" for i, d in enumerate(self._jax.local_devices())}

    def _execute(self, real: Any, executable: Any, *arguments: Any, **keywords: Any) -> Any:
        self.report_devices()
        results = real(executable, *arguments, **keywords)
        with own_code("noting which devices JAX used"):
            is_bare = private.has(private.OLDEST_EXECUTE)
            compiled = executable if is_bare else executable.xla_executable
            self._note_execution(compiled, itertools.chain(arguments, results))
        return results


def _only_moves_data(program: str) -> bool:
    """Whether a program only copies data, by its HLO ops or by its JAX primitives.

    The ops alone would not do: taking one row of a sharded array compiles to sums and selections.
    """
    ops = re.findall(r"[]})] ([a-z][a-z-]*)\(", program)
    primitives = re.findall(r'op_name="(?:jit|pjit|pmap)\([^"\[]*/(\w+)[\["]', program)
    for names, moving in ((ops, _MOVING_OPS), (primitives, _MOVING_PRIMITIVES)):
        if names and all(map(moving.fullmatch, names)):
            return True
    return False


def _is_shared(program: str, arrays: Iterable[Any]) -> bool:
    """Whether each device did a part of the work, rather than each the whole."""
    is_old_pmap = "num_partitions=" not in program.partition("\n")[0]
    if is_old_pmap or _COLLECTIVE.search(program):
        return True
    return any(not a.sharding.is_fully_replicated for a in arrays if hasattr(a, "sharding"))


def _has_distinct_shards(array: Any) -> bool:
    """Whether the devices hold different parts of the array, and not copies."""
    # Reading raises for a key, a donated buffer, or a computation that the script saw fail.
    with contextlib.suppress(Exception):
        if not array.sharding.is_fully_replicated:
            parts = {np.asarray(shard.data).tobytes() for shard in array.addressable_shards}
            return len(parts) > 1 or not array.is_fully_addressable
    return False
