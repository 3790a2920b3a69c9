"""Describes a TensorFlow step's operations to the host, which looks for where the runs part."""

import re
import sys
from typing import Any, Dict, List, Optional, Set, Tuple

from replicheck_probe._check.graph import GraphBuilder, kinds_by_name
from replicheck_probe._check.tensorflow import batch_norm, random_numbers
from replicheck_probe._check.tensorflow.replicas import Replicas
from replicheck_probe._check.tensorflow.traced_lines import own_source
from replicheck_probe._check.trace import Graph
from replicheck_probe._frameworks.private.tensorflow import EXTRACT_STACK
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch

_KINDS = kinds_by_name(
    constant="Const Fill ZerosLike OnesLike Range Rank",
    state="ReadVariableOp",
    size="Shape Size",
    linear="Identity IdentityN Cast Reshape Squeeze ExpandDims Neg Transpose StridedSlice Slice "
    "Sum Tile BroadcastTo StopGradient EnsureShape Pad CheckNumerics UnsortedSegmentSum Unpack",
    mean="Mean",
    add="Add AddV2 AddN Sub BiasAdd Pack",
    multiply="Mul GatherV2 MatMul BatchMatMulV2 Einsum Conv2D MulNoNan",
    select="Select SelectV2",
    divide="RealDiv DivNoNan",
)
_OTHER_REPLICA = re.compile(r"(^|/)replica_\d+(_\d+)?/")
_ADJUSTING = (batch_norm.__file__, random_numbers.__file__)
_BACKWARD = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")


class Graphs:
    """Keeps the operations of the first replica, from the last trace of each step."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._described: Dict[Any, Graph] = {}
        self._losses: List[Any] = []
        replicas.on_traced = self._describe
        patch(sys.modules["tensorflow"].GradientTape, "gradient", self._gradient)

    def of(self, function: Any) -> Optional[Graph]:
        return self._described.get(function)

    def _gradient(self, real: Any, tape: Any, target: Any, *arguments: Any, **keywords: Any) -> Any:
        self._losses.append(target)
        return real(tape, target, *arguments, **keywords)

    def _describe(self, traced: Any, first: int) -> None:
        with own_code("describing a step"):
            outside = {(frame.filename, frame.lineno) for frame in EXTRACT_STACK.load()()}
            graph = GraphBuilder()
            numbers: Dict[Any, int] = {}
            operations = traced.get_operations()
            for place, op in enumerate(operations):
                if op.outputs and not _OTHER_REPLICA.search(op.name):
                    numbers[op] = _add(graph, op, numbers, place < first, outside)
            losses = [loss.op for loss in self._losses if getattr(loss, "graph", None) is traced]
            results = {f"loss {n}": numbers[op] for n, op in enumerate(losses) if op in numbers}
            self._losses.clear()
            # The replicas' gradients are added up, so each one's loss should be 1/N of the whole.
            self._described.setdefault(self._replicas.function, graph.graph(results, -1))


def _add(
    graph: GraphBuilder,
    op: Any,
    numbers: Dict[Any, int],
    is_given: bool,
    outside: Set[Tuple[str, int]],
) -> int:
    tensor, frames = op.outputs[0], list(op.traceback)
    kind, inputs = _KINDS.get(op.type, "other"), [item.op for item in op.inputs]
    # The probe gives all replicas the same statistics and random numbers, so they agree there.
    is_probes = any(frame.filename in _ADJUSTING for frame in frames)
    if is_probes or tensor.dtype.name == "resource":
        kind = "constant"
    elif is_given and kind != "constant":
        kind = "shard" if tensor.shape.rank else "state"
    elif _BACKWARD.search(op.name):
        kind = "backward"
    elif any(item not in numbers for item in inputs) or op.type.startswith(("Nccl", "Collective")):
        kind = "all_sum"
    elif op.type == "ConcatV2":
        kind, inputs = "add", inputs[:-1]
    if kind in ("linear", "mean", "size"):
        inputs = inputs[:1]
    elif kind in ("constant", "state", "shard"):
        inputs = []
    value = None
    if op.type == "Const" and tensor.shape.rank == 0 and tensor.dtype.name != "string":
        value = float(sys.modules["tensorflow"].get_static_value(tensor))
    shape = None if tensor.shape.rank is None else tensor.shape.as_list()
    operands = [numbers[item] for item in inputs if item in numbers]
    # One device has no operations that synchronise, so the host must not pair those with others.
    is_extra = any(
        frame.filename == batch_norm.__file__ and frame.name != "_moments" for frame in frames
    )
    return graph.add(
        "synchronising" if is_extra else op.type,
        kind,
        operands,
        shape,
        own_source(frames, outside),
        value,
    )
