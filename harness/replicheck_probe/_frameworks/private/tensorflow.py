"""TensorFlow's private names. `check` supports 2.5 and later, so ranges for it begin there."""

import re
import sys
from typing import Any, Iterator, Optional

from replicheck_probe._hooks.patching import PrivateName

SESSION = PrivateName("tensorflow.python.client.session", "BaseSession", "1.0")
SESSION_CALLABLE = PrivateName("BaseSession", "_make_callable_from_options", "1.8")
LIST_DEVICES = PrivateName("tensorflow.python.client.device_lib", "list_local_devices", "1.0")
EAGER_CONTEXT = PrivateName("tensorflow.python.eager.context", "Context", "2.0")
START_ITERATOR = PrivateName(
    "tensorflow.python.ops.gen_dataset_ops", "multi_device_iterator_init", "2.0"
)
GET_SEED = PrivateName("tensorflow.python.framework.random_seed", "get_seed", "1.0")
EXTRACT_STACK = PrivateName("tensorflow.python.util.tf_stack", "extract_stack", "2.5")
DISTRIBUTED_VARIABLE = PrivateName(
    "tensorflow.python.distribute.values", "DistributedVariable", "2.5"
)
BUILT_IN_KERAS = PrivateName("tensorflow.python.keras", "Model", "2.0", "2.6")  # it is tf.keras
INITIALIZE_VARIABLES = PrivateName("Function", "_initialize_uninitialized_variables", "2.5")
UNLIFTABLE = PrivateName("tensorflow.python.eager.lift_to_graph", "UnliftableError", "2.5")
VARIABLE_ID = PrivateName("Variable", "_unique_id", "2.5")
REPLICA_SPECS = PrivateName("PerReplicaSpec", "_value_specs", "2.5")
ORIGINAL_DATASET = PrivateName("DistributedDataset", "_original_dataset", "2.7")
INPUT_DATASETS = PrivateName("Dataset", "_inputs", "2.5")
STATEFUL_RANDOM_OPS = PrivateName("tensorflow.python.ops.gen_random_ops", "random_uniform", "2.5")
STATELESS_RANDOM_OPS = PrivateName(
    "tensorflow.python.ops.gen_stateless_random_ops", "stateless_random_uniform", "2.5"
)
STATELESS_RANDOM_OPS_V2 = PrivateName(
    "tensorflow.python.ops.gen_stateless_random_ops_v2", "stateless_random_uniform_v2", "2.5"
)


def random_op(name: str) -> Optional[PrivateName]:
    """Finds the function that makes an op of `tf.raw_ops`. None if the release lacks the op."""
    if not hasattr(sys.modules["tensorflow"].raw_ops, name):
        return None
    function = re.sub(r"(?<!^)([A-Z])", r"_\1", name).lower()
    places = (STATEFUL_RANDOM_OPS, STATELESS_RANDOM_OPS, STATELESS_RANDOM_OPS_V2)
    place = next((place for place in places if hasattr(place.module(), function)), places[0])
    return place._replace(name=function)


def datasets_behind(dataset: Any) -> Iterator[Any]:
    """Yields a dataset and those that it is made from, as long as each has a single input."""
    tf = sys.modules["tensorflow"]
    if type(dataset).__name__ == ORIGINAL_DATASET.owner and ORIGINAL_DATASET.is_in(tf.__version__):
        dataset = ORIGINAL_DATASET.of(dataset)
    inputs = [dataset]
    while len(inputs) == 1 and isinstance(inputs[0], tf.data.Dataset):
        yield inputs[0]
        inputs = INPUT_DATASETS.of(inputs[0])()
