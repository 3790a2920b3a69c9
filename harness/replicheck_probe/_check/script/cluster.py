"""Gives a script its place in a job of several processes, or in a job of one."""

import inspect
import json
import os
import sys
from typing import Any, Dict, List

from replicheck_probe._check.script import user_code
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._frameworks.private.tensorflow import GET_SEED
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch
from replicheck_probe._system.ports import reserve_address

# Between the seeds of two processes. A script that seeds with its rank comes to none of them.
SEEDS_APART = 1000003
_IN_PLACE_OF_ZEROS = 2**31 - 1  # as in TensorFlow, for which two seeds of 0 mean no seed
_STRATEGY = "MultiWorkerMirroredStrategy"


class Cluster:
    """Replaces the addresses and the ranks that the script has by those of this run."""

    def __init__(self, script: ScriptRun) -> None:
        self._script = script
        self._addresses: Dict[str, Any] = script.cell.request

    def install(self, seed: int) -> None:
        self._seed = seed
        request, rank = self._script.request, self._script.rank
        os.environ.update((k, self._filled(v)) for k, v in request.variables[rank].items())
        texts = user_code.own_texts(request).values()
        reads_config = any("TF_CONFIG" in text and _STRATEGY in text for text in texts)
        if reads_config or request.wants_cluster or self._script.processes > 1:
            self._set_tf_config()
        after_import("jax", self._for_jax)
        after_import("tensorflow", self._for_tensorflow)

    def arguments(self) -> List[str]:
        return list(map(self._filled, self._script.request.arguments[self._script.rank]))

    def _filled(self, text: str) -> str:
        return text.replace("\0", self._address("coordinator")) if "\0" in text else text

    def _address(self, name: str) -> Any:
        if name not in self._addresses:  # this process is the whole job
            self._addresses = {"coordinator": reserve_address(), "workers": [reserve_address()]}
        return self._addresses[name]

    def _set_tf_config(self) -> None:
        task = {"type": "worker", "index": self._script.rank}
        config = {"cluster": {"worker": self._address("workers")}, "task": task}
        os.environ["TF_CONFIG"] = json.dumps(config)

    def _note_joining(self) -> None:
        self._script.trace.joins_cluster = True
        self._script.trace.adjusted.add("the cluster: its processes are on this machine")

    def _for_jax(self, jax: Any) -> None:
        if hasattr(jax, "distributed"):
            patch(jax.distributed, "initialize", self._initialize)

    def _initialize(self, real: Any, *_: Any, **__: Any) -> None:
        self._note_joining()
        jax, script, address = sys.modules["jax"], self._script, self._address("coordinator")
        if script.processes > 1 and "jax_cpu_collectives_implementation" in jax.config.values:
            jax.config.update("jax_cpu_collectives_implementation", "gloo")
        # By default, the coordinator would listen on every interface.
        can_bind = "coordinator_bind_address" in inspect.signature(real).parameters
        bind = {"coordinator_bind_address": address} if can_bind else {}
        real(address, script.processes, script.rank, **bind)

    def _for_tensorflow(self, tf: Any) -> None:
        if tf.__version__.startswith("1."):
            return
        if self._script.rank:
            patch(GET_SEED.module(), GET_SEED.name, self._get_seed)
        for owner in (tf.distribute, tf.distribute.experimental):
            if hasattr(owner, _STRATEGY):
                setattr(owner, _STRATEGY, self._strategy_class(getattr(owner, _STRATEGY)))

    def _get_seed(self, real: Any, op_seed: Any) -> Any:
        """An op's own seed gives all processes the same numbers, unless the script seeds them.

        TensorFlow mixes it with the global seed, which replicheck has set apart in each process.
        """
        of_all, of_op = real(op_seed)
        if op_seed is not None and of_all == self._seed:
            of_all -= self._script.rank * SEEDS_APART
            if of_all == 0 and isinstance(of_op, int) and of_op == 0:
                of_op = _IN_PLACE_OF_ZEROS
        return of_all, of_op

    def _strategy_class(self, real: Any) -> Any:
        """Returns a class for the script to call, and to name in `isinstance`."""
        distribute = sys.modules["tensorflow"].distribute
        is_alone = self._script.processes == 1
        base = distribute.MirroredStrategy if is_alone else real

        def init(strategy: Any, *_: Any, **__: Any) -> None:
            self._note_joining()
            self._set_tf_config()
            base.__init__(strategy)

        members: Dict[str, Any] = {"__init__": init}
        if is_alone:  # with one worker, the real class uses only one virtual device
            resolver = distribute.cluster_resolver.TFConfigClusterResolver
            members["cluster_resolver"] = property(lambda _: resolver())
        return type(base.__name__, (base,), members)
