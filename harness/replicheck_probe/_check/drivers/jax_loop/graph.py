"""Describes a step's operations to the host, which looks in them for where the runs part."""

from typing import Dict, Set

from replicheck_probe._check.drivers.jax_loop.program import Node, Program
from replicheck_probe._check.drivers.jax_loop.roles import PASSING
from replicheck_probe._check.graph import GraphBuilder, kinds_by_name
from replicheck_probe._check.trace import Graph

_KINDS = kinds_by_name(
    constant="constant iota axis_index random_bits",
    state="input",
    linear=" ".join(PASSING) + " neg transpose slice dynamic_slice pad rev split "
    "reduce_sum reduce_precision",
    add="add sub add_any concatenate branch stack dynamic_update_slice",
    multiply="mul gather dot_general conv_general_dilated",
    divide="div",
    all_sum="psum psum2 psum_invariant reduce_scatter psum_scatter",
    combined="pmax pmin all_gather all_gather_invariant",
)


def describe(program: Program, batch: Set[int], results: Dict[int, str]) -> Graph:
    live = program.before(program.outputs[index] for index in results)
    of_batch = program.after(program.inputs[index] for index in batch)
    graph = GraphBuilder()
    numbers: Dict[Node, int] = {}
    for node in program.nodes:
        if node in live:
            kind, inputs = _KINDS.get(node.op, "other"), node.inputs
            if node.op in ("enter", "leave") and _is_resized(node):
                kind = "shard" if node.op == "enter" and node in of_batch else "combined"
            elif node.op == "select_n":
                kind = "select"
            elif node.op == "scatter-add":
                kind, inputs = "linear", inputs[-1:]
            elif kind in ("linear", "constant"):
                inputs = inputs[: kind == "linear"]
            operands = [numbers[item] for item in inputs]
            numbers[node] = graph.add(node.op, kind, operands, node.shape, node.source, node.value)
    return graph.graph({name: numbers[program.outputs[i]] for i, name in results.items()}, 0)


def _is_resized(node: Node) -> bool:
    return node.shape != node.inputs[0].shape
