"""One call of `Session.run`, and what the graph says about the operations that it runs."""

import re
import sys
from typing import Any, Dict, Hashable, Iterable, List, Set

import numpy as np

_READS_DATA = re.compile(r"IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
_CHANGES_A_WEIGHT = re.compile(r"(Resource)?(Sparse)?(Apply|Assign|Scatter)\w*")
_BY_SHARD = re.compile(r"\w*(Random|Multinomial|TruncatedNormal|FusedBatchNorm)\w*")
_BACKWARD = re.compile(r"(^|/)gradients(_\d+)?/")


class SessionCall:
    def __init__(
        self, real: Any, session: Any, fetches: Any, feed_dict: Any = None, *more: Any, **rest: Any
    ) -> None:
        self._real, self._more, self._rest = real, more, rest
        self.session, self.fetches = session, fetches
        self.feeds = dict(feed_dict or {})
        graph = session.graph
        self.elements = [graph.as_graph_element(item) for item in flattened(fetches)]
        pairs = (zip(k, v) if isinstance(k, tuple) else [(k, v)] for k, v in self.feeds.items())
        self.fed: Dict[Any, Any] = {
            graph.as_graph_element(key): value
            for own in pairs
            for key, value in own
            if isinstance(key, str) or hasattr(key, "value_index")  # and not a sparse tensor
        }

    @property
    def key(self) -> Hashable:
        return (self.session, *(item.name for item in (*self.elements, *self.fed)))

    @property
    def shapes(self) -> Hashable:
        return tuple(map(np.shape, self.fed.values()))

    def run(self) -> Any:
        return self._real(self.session, self.fetches, self.feeds, *self._more, **self._rest)

    def fetch(self, tensors: Any, feeds: Any = None) -> Any:
        """Runs something else in the same session."""
        return self._real(self.session, tensors, feeds)


class Fetched:
    def __init__(self, call: SessionCall) -> None:
        tf = sys.modules["tensorflow"]
        keys, graph = getattr(tf.compat, "v1", tf).GraphKeys, call.session.graph
        self._fed = {tensor.name for tensor in call.fed}
        self.ops = self.before(call.elements)
        every = (
            v
            for key in (keys.GLOBAL_VARIABLES, keys.LOCAL_VARIABLES)
            for v in graph.get_collection(key)
        )
        self.variables = [variable for variable in every if variable.op in self.ops]
        trainable = {variable.op for variable in graph.get_collection(keys.TRAINABLE_VARIABLES)}
        self.weights = [v for v in self.variables if v.op in trainable and v.dtype.is_floating]
        changing = [op for op in self.ops if _CHANGES_A_WEIGHT.fullmatch(op.type)]
        self.trains = any(_BACKWARD.search(op.name) for op in self.ops)
        in_order = [op for op in graph.get_operations() if op in self.ops]
        readers = (op for op in in_order if _READS_DATA.fullmatch(op.type))
        self.read = [
            tensor
            for op in readers
            if graph.is_fetchable(op) and all(map(graph.is_feedable, op.outputs))
            for tensor in op.outputs
        ]
        numbers = {op: number for number, op in enumerate(graph.get_operations())}
        self.placeholders = sorted(call.fed, key=lambda tensor: numbers[tensor.op])
        has_rows = bool(self.read or any(map(np.ndim, call.fed.values())))
        sets_weights = any(op.inputs[0].op in trainable for op in changing)
        self.is_step = bool(self.weights) and (self.trains or (has_rows and not sets_weights))
        self.varies_by_shard = any(
            _BY_SHARD.fullmatch(op.type) or (self.trains and "moments/" in op.name)
            for op in self.ops
        )
        self.rates = [
            tensor
            for op in in_order
            if "Apply" in op.type and graph.is_fetchable(op)
            for tensor, argument in zip(op.inputs, op.op_def.input_arg)
            if argument.name in ("lr", "alpha")
        ][:1]

    def before(self, elements: Iterable[Any]) -> Set[Any]:
        """Returns the operations that must run for these tensors and operations."""
        pending = [getattr(item, "op", item) for item in elements if item.name not in self._fed]
        found = set(pending)
        while pending:
            op = pending.pop()
            inputs = (tensor.op for tensor in op.inputs if tensor.name not in self._fed)
            new = {*inputs, *op.control_inputs} - found
            found |= new
            pending += new
        return found

    def is_of_one_tower(self, tensor: Any) -> bool:
        """Whether a tensor is computed from fewer devices than the whole call."""
        return len(_devices(self.before([tensor]))) < len(_devices(self.ops))


def flattened(nest: Any) -> List[Any]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, (list, tuple)):
        return [leaf for item in nest for leaf in flattened(item)]
    return [nest.values if hasattr(nest, "indices") else nest]


def _devices(ops: Iterable[Any]) -> Set[str]:
    return {op.device for op in ops if op.device}
