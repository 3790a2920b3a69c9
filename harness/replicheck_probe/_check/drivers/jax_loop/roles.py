"""Tells from a step's operations what each of its arguments and results is."""

import collections
from typing import Dict, Iterator, List, Optional, Set

from replicheck_probe._check.drivers.jax_loop.program import Node, Program
from replicheck_probe._check.trace import Kind

_MIXING = ("dot_general", "conv_general_dilated", "reduce_sum", "reduce_max")
# These give their first operand another type or shape.
_PASSING = (
    "enter leave loop squeeze reshape broadcast_in_dim convert_element_type copy pvary pbroadcast "
    "pcast sharding_constraint reshard mesh_cast device_put stop_gradient"
)
PASSING = frozenset(_PASSING.split())


class Roles:
    """Reads from the traced program which results are weights, slots, other state or outputs."""

    def __init__(self, program: Program, per_device: Set[int]) -> None:
        """`per_device` has the arguments of which each device holds something of its own."""
        self.program = program
        live = program.before(program.outputs)
        backward = [node for node in program.nodes if node.is_backward and node in live]
        self.after_gradient = program.after(backward)
        self._before_gradient = program.before(backward)
        self.keys = self._keys()
        # For a result that replaces an argument, such as a weight: which one.
        self.carried: Dict[int, int] = {}
        for index, output in enumerate(program.outputs):
            alike = (
                found
                for found in self._sources(output)
                if (program.inputs[found].shape, program.inputs[found].dtype)
                == (output.shape, output.dtype)
                and found not in self.carried.values()
                and (found not in per_device or output in self.after_gradient)
            )
            found = None if self._is_gradient(output) else next(alike, None)
            if found is not None:
                self.carried[index] = found
        self.batch = per_device - self.keys - set(self.carried.values())
        self.has_gradient = bool(backward)
        data = [program.inputs[index] for index in self.batch] + program.random_ops + backward
        self.after_data = program.after(data)
        self._smooth = set(data)
        for node in program.nodes:
            if "float" in node.dtype and not self._smooth.isdisjoint(node.inputs):
                self._smooth.add(node)
        weights = [program.outputs[i] for i in self.carried if self._is_weight(i)]
        self._after_weights = program.after(weights)
        self._has_weights = bool(weights)

    @property
    def trains(self) -> bool:
        """Whether its gradient is for weights. One for an input, as in a Laplacian, is not."""
        inputs, outputs = self.program.inputs, self.program.outputs
        weights = {node.shape for i, node in enumerate(inputs) if i not in self.batch}
        batches = [inputs[index].shape for index in self.batch]

        def is_like_a_weight(node: Node) -> bool:
            is_by_row = any(shape[: len(node.shape)] == node.shape for shape in batches)
            has_its_shape = not weights.isdisjoint([node.shape, node.shape[1:]])
            return unwrapped(node).size > 1 and has_its_shape and not is_by_row

        return any(
            self.kind(index) in (Kind.UPDATE, Kind.SLOTS, Kind.GRADIENT) or is_like_a_weight(node)
            for index, node in enumerate(outputs)
            if node in self.after_gradient
        )

    def has_alike_shards(self, per_device: Set[int]) -> bool:
        """Whether nothing but random numbers tells the devices' gradients apart."""
        found = {self.program.inputs[index] for index in per_device - self.keys}
        of_keys = self.program.after(self.program.inputs[index] for index in self.keys)
        for node in self.program.nodes:
            is_split = node.op == "enter" and node.shape != node.inputs[0].shape and not node.origin
            is_own = node.op == "axis_index" or (is_split and node not in of_keys)
            is_reached = is_own or not found.isdisjoint(node.inputs)
            if is_reached and not node.op.startswith("random_"):
                found.add(node)
        return not any(node.is_backward for node in found)

    def kind(self, index: int) -> Optional[Kind]:
        """Returns what a result is, or None if it says nothing, like a counter or a key."""
        output = self.program.outputs[index]
        if output not in self.after_data or output.dtype.startswith("key"):
            return None
        if unwrapped(output).op == "input":
            return None
        if index in self.carried:
            if output not in self.after_gradient or "float" not in output.dtype:
                return Kind.STATE
            return Kind.UPDATE if output in self._after_weights else Kind.SLOTS
        if self._is_gradient(output) and not self._has_weights:
            return Kind.GRADIENT
        return Kind.OUTPUTS

    def repeats_gradient(self, index: int) -> bool:
        """Whether the result is a gradient or an update, beside the weights that it changed."""
        return self._has_weights and self.program.outputs[index] in self.after_gradient

    def is_count(self, index: int) -> bool:
        """Whether the result follows the data only in jumps, as an accuracy does."""
        return self.program.outputs[index] not in self._smooth

    def is_total(self, index: int) -> bool:
        """Whether the step only adds to this argument, so that each device may keep its own."""
        node = unwrapped(self.program.outputs[index])
        argument = self.program.inputs[self.carried[index]]
        return node.op == "add" and argument in map(unwrapped, node.inputs)

    def slots_of(self, index: int) -> List[int]:
        """The results that hold the optimizer's state for this weight."""
        sources = set(self._sources(self.program.outputs[index]))
        found = (i for i, argument in self.carried.items() if argument in sources)
        return sorted(
            (i for i in found if self.kind(i) is Kind.SLOTS), key=self.carried.__getitem__
        )

    def _is_weight(self, index: int) -> bool:
        is_used = self.program.inputs[self.carried[index]] in self._before_gradient
        return is_used and self.program.outputs[index] in self.after_gradient

    def _is_gradient(self, node: Node) -> bool:
        """Whether it is a gradient that has at most been combined and scaled."""
        while not node.is_backward:
            inner = [item for item in node.inputs if item in self.after_gradient and item.shape]
            if not inner or not (node.op in PASSING or node.op.startswith(("psum", "mul", "div"))):
                return False
            node = inner[0]
        return True

    def _sources(self, output: Node) -> Iterator[int]:
        """The arguments from which it is made element by element, the nearest first."""
        queue, seen = collections.deque([output]), {output}
        is_number = unwrapped(output).size == 1
        while queue:
            node = queue.popleft()
            if node.op == "input" and node.origin:
                yield node.origin[0]
            elif not (node.is_backward or node.op in _MIXING or (is_number and _is_product(node))):
                for item in node.inputs:
                    if item not in seen and (item.size > 1 or is_number):
                        seen.add(item)
                        (queue.appendleft if node.op in PASSING else queue.append)(item)

    def _keys(self) -> Set[int]:
        """The arguments that are random keys, or seeds for them."""
        found = {i for i, node in enumerate(self.program.inputs) if node.dtype.startswith("key")}
        for node in self.program.nodes:
            if node.op in ("random_wrap", "random_seed", "random_fold_in"):
                seed = node.inputs[-1]
                while seed.op in (*PASSING, "slice", "dynamic_slice"):
                    seed = seed.inputs[0]
                if seed.op == "input" and seed.origin:
                    found.add(seed.origin[0])
        return found


def _is_product(node: Node) -> bool:
    """Whether it is one of two unknowns, as a loss times an argument is."""
    is_unknown = (unwrapped(item).op != "constant" for item in node.inputs)
    return node.op in ("mul", "div") and all(is_unknown)


def unwrapped(node: Node) -> Node:
    while node.op in PASSING:
        node = node.inputs[0]
    return node
