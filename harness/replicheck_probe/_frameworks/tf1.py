"""Graphs and sessions: TensorFlow 1, or `tf.compat.v1` on TensorFlow 2.

Every session gets the cell's devices. On virtual devices `/gpu:i` means `/cpu:i`, so that scripts
and Keras's own `multi_gpu_model` run unchanged. On TensorFlow 2, a Keras of that time gets the
bridge in `keras_bridge.py`.
"""

import inspect
import re
from collections import namedtuple
from typing import Any, Dict, List, Set

import tensorflow

from replicheck_probe._frameworks import has_old_keras
from replicheck_probe._frameworks.adapter import INTERNAL_OP, Adapter, short_name, switch_off_tf32
from replicheck_probe._frameworks.device_mapping import GPUS_LISTED, patch_for_script
from replicheck_probe._frameworks.keras_bridge import bridge_old_keras
from replicheck_probe._frameworks.private.tensorflow import LIST_DEVICES, SESSION, SESSION_CALLABLE
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch

tf = getattr(tensorflow.compat, "v1", tensorflow)

# These run on a device that does no work.
_BOOKKEEPING = re.compile(rf"^(_SOURCE|_SINK)$|= ({INTERNAL_OP}|NoOp|Const)\(")
_StandIn = namedtuple("_StandIn", "name device_type")


class FrameworkAdapter(Adapter):
    """Configures every session, and learns from step statistics which devices ran an op."""

    @classmethod
    def suits_script(cls) -> bool:
        return bool(tensorflow.__version__.startswith("1.") or has_old_keras())

    def set_up(self, seed: int) -> None:
        self.versions["tensorflow"] = tensorflow.__version__
        if hasattr(tf, "disable_v2_behavior"):
            tf.disable_v2_behavior()
        if self.kind == "gpu":
            switch_off_tf32(tensorflow)
        tf.set_random_seed(seed)
        self.watch_sessions()
        self.report_devices()  # each session starts devices of its own, so this can come first
        if not tensorflow.__version__.startswith("1.") and has_old_keras():
            with own_code("restoring the names that this Keras needs"):
                bridge_old_keras()

    def watch_sessions(self) -> None:
        """Adds the hooks alone. A script on TensorFlow 2 may use sessions beside all else."""
        with own_code("adding its hooks to tensorflow"):
            session = SESSION.load()
            patch(session, "__init__", self._make_session)
            patch(session, "run", self._run)
            if SESSION_CALLABLE.is_in(tensorflow.__version__):
                patch(session, SESSION_CALLABLE.name, self._make_callable)
            if self.kind == "cpu":
                patch(tf.Graph, "device", _place_on_cpu)
            if self.kind == "cpu" and hasattr(session, "list_devices"):
                patch(session, "list_devices", self._list_devices)

    def map_devices(self, adjusted: Set[str]) -> None:
        def list_devices(real: Any, *arguments: Any, **keywords: Any) -> List[Any]:
            adjusted.add(GPUS_LISTED)
            names = (f"/device:GPU:{i}" for i in range(self.count))
            found = list(real(*arguments, **keywords))
            return found + [type(found[0])(name=name, device_type="GPU") for name in names]

        if self.kind == "cpu":
            patch_for_script(LIST_DEVICES.module(), LIST_DEVICES.name, list_devices)
            patch_for_script(tf.test, "is_gpu_available", lambda *_, **__: True)

    def devices(self) -> List[Any]:
        return [f"/{self.kind}:{i}" for i in range(self.count)]

    def found(self) -> List[str]:
        """Tries an op on each device. With soft placement off, it runs only on one that exists."""
        found, used = [], set(self.used)
        one = [[1.0]]
        for i in range(self.count + 1):
            try:
                self.product(i, one, one)
            except tf.errors.InvalidArgumentError:
                break
            found.append(f"{self.kind}:{i}")
        self.used = used  # that was the probe's work, not the script's
        return found

    def product(self, index: int, a: Any, b: Any) -> Any:
        with tf.Graph().as_default(), tf.device(f"/{self.kind}:{index}"):
            left, right = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
            with tf.Session() as session:
                return session.run(tf.matmul(left, right), {left: a, right: b})

    def _make_session(
        self, real: Any, session: Any, target: str = "", graph: Any = None, config: Any = None
    ) -> None:
        """Gives every new session the cell's devices, and one thread."""
        ours = tf.ConfigProto() if config is None else _copy(config)
        # More threads change the order of sums, and results no longer repeat bit for bit.
        ours.inter_op_parallelism_threads = 1
        ours.intra_op_parallelism_threads = 1
        if self.kind == "cpu":
            ours.device_count["CPU"] = self.count
            ours.device_count["GPU"] = 0
        real(session, target, graph, ours)

    def _run(
        self,
        real: Any,
        session: Any,
        fetches: Any,
        feed_dict: Any = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """Collects step statistics from each run, until all devices have been seen to work."""
        if self.all_used:
            return real(session, fetches, feed_dict, options, run_metadata)
        options = _copy(options) if options else tf.RunOptions()
        options.trace_level = options.trace_level or tf.RunOptions.SOFTWARE_TRACE
        metadata = tf.RunMetadata() if run_metadata is None else run_metadata
        result = real(session, fetches, feed_dict, options, metadata)
        with own_code("noting which devices TensorFlow used"):
            self._note_used_devices(metadata)
        return result

    def _make_callable(self, real: Any, session: Any, options: Any) -> Any:
        """Makes a callable that goes through `run` until all devices have been seen.

        Keras from 2.2 runs its steps through callables, and those of TensorFlow 1.8 cannot
        return statistics.
        """
        plain = real(session, options)

        def call(*arguments: Any, **keywords: Any) -> Any:
            if self.all_used and not self.is_for_script:  # whose steps are found in `run`
                return plain(*arguments, **keywords)
            feeds: Dict[str, Any] = dict(zip(options.feed, arguments))
            return session.run([list(options.fetch), list(options.target)], feeds)[0]

        return plain if options.tensor_connection else call

    def _note_used_devices(self, metadata: Any) -> None:
        for device in metadata.step_stats.dev_stats:
            labels = (node.timeline_label or node.node_name for node in device.node_stats)
            if not all(_BOOKKEEPING.search(label) for label in labels):
                self.used.add(short_name(device.device))

    def _list_devices(self, real: Any, session: Any) -> List[Any]:
        prefix = "/job:localhost/replica:0/task:0/device:GPU:"
        return [*real(session), *(_StandIn(f"{prefix}{i}", "GPU") for i in range(self.count))]


def _place_on_cpu(real: Any, graph: Any, device: Any) -> Any:
    """Places ops for `/gpu:i` on `/cpu:i`."""
    if inspect.isfunction(device) or inspect.ismethod(device):  # it chooses for each op
        return real(graph, lambda op: _on_cpu(device(op)))
    return real(graph, _on_cpu(device))


def _on_cpu(device: Any) -> Any:
    name = device.to_string() if hasattr(device, "to_string") else device
    return name.replace("gpu:", "cpu:").replace("GPU:", "CPU:") if isinstance(name, str) else name


def _copy(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
