"""TensorFlow 2, alone or under Keras. Virtual devices are logical CPUs."""

import re
from typing import Any, Iterable, List, Set

import tensorflow as tf

from replicheck_probe._frameworks import device_mapping, tf_iterators
from replicheck_probe._frameworks.adapter import INTERNAL_OP, Adapter, short_name, switch_off_tf32
from replicheck_probe._frameworks.private.tensorflow import EAGER_CONTEXT
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch

# A strategy mirrors variables with these, even if all the work is then done on one device.
_BOOKKEEPING = re.compile(
    rf"{INTERNAL_OP}|NoOp|Const|Identity|Var\w+Op|(Assign|Read)VariableOp|Destroy\w+"
)


class FrameworkAdapter(Adapter):
    """Learns from TensorFlow's run metadata which devices ran an op."""

    may_only_load_data = True  # with tf.data

    def set_up(self, seed: int) -> None:
        self.versions["tensorflow"] = tf.__version__
        if self.kind == "cpu":
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0],
                [tf.config.LogicalDeviceConfiguration() for _ in range(self.count)],
            )
        switch_off_tf32(tf)
        tf.random.set_seed(seed)
        patch(EAGER_CONTEXT.load(), "ensure_initialized", self._trace_once_initialised)
        tf_iterators.keep_datasets_alive()

    def map_devices(self, adjusted: Set[str]) -> None:
        device_mapping.for_tensorflow(self, adjusted)

    def devices(self) -> List[Any]:
        return [f"/{self.kind}:{i}" for i in range(self.count)]

    def found(self) -> List[str]:
        return _local_names(
            device.name for device in tf.config.list_logical_devices(self.kind.upper())
        )

    def product(self, index: int, a: Any, b: Any) -> Any:
        with tf.device(f"/{self.kind}:{index}"):
            return tf.matmul(a, b)

    def update_used(self) -> None:
        """Reads the devices from the partition graphs of the functions that ran.

        A result's `.device` would not do: it can say CPU:0 for every replica.
        """
        context = EAGER_CONTEXT.module()
        metadata = context.export_run_metadata()
        if not metadata:
            return
        for function in metadata.function_graphs:
            for graph in function.partition_graphs:
                working = (node for node in graph.node if not _BOOKKEEPING.fullmatch(node.op))
                self.used.update(_local_names({node.device for node in working}))
        if self.all_used:
            context.disable_run_metadata()  # it copies each graph at each call

    def forget_use(self) -> None:
        context = EAGER_CONTEXT.module()
        context.enable_run_metadata()
        context.export_run_metadata()  # which clears it
        super().forget_use()

    def _trace_once_initialised(self, initialise: Any, runtime: Any) -> None:
        """Switches run metadata on when TensorFlow starts its devices.

        To switch it on earlier would start them, ahead of the script.
        """
        EAGER_CONTEXT.load().ensure_initialized = initialise  # every op calls it
        initialise(runtime)
        with own_code("asking TensorFlow to trace its devices"):
            runtime.enable_run_metadata()
        self.report_devices()


def _local_names(devices: Iterable[str]) -> List[str]:
    """Returns the short names of this worker's devices. In a cluster it also sees its peers'."""

    def is_local(name: str) -> bool:
        if "/job:" not in name or name.startswith("/job:localhost/"):
            return True
        return name.startswith(EAGER_CONTEXT.module().context().host_address_space() + "/")

    return [short_name(name) for name in devices if is_local(name)]
