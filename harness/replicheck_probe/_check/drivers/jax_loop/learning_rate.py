"""Reads the numbers by which a step multiplies a weight's update last: its learning rate.

A script may multiply that by the number of devices, and the updates then differ by design.
"""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from replicheck_probe._check.drivers.jax_loop.arguments import shards_of
from replicheck_probe._check.drivers.jax_loop.program import Node
from replicheck_probe._check.drivers.jax_loop.roles import Roles, unwrapped
from replicheck_probe._check.trace import SourceLine


class Rates:
    def __init__(self, roles: Roles, arguments: List[Any]) -> None:
        self._roles = roles
        self._arguments = arguments
        self.source: Optional[SourceLine] = None  # of the first operation of a schedule
        self._known: Dict[Node, Optional[Tuple[float, bool]]] = {}

    def of_result(self, index: int) -> Any:
        """Returns a row for each factor: its size, and 1 if it follows a schedule."""
        factors = []
        node = unwrapped(self._roles.program.outputs[index])
        has_met_weight = False
        while not node.is_backward:
            inner = [item for item in node.inputs if item in self._roles.after_gradient]
            if node.op in ("add", "sub") and not has_met_weight:
                has_met_weight = True
            elif node.op == "mul":
                factors += [self._number(item) for item in node.inputs if item not in inner]
            elif node.op in ("select_n", "branch"):  # a step that is skipped if it is not finite
                inner = [item for item in inner if "float" in item.dtype][-1:]
            elif node.op not in ("div", "neg"):
                break
            if not inner:
                break
            node = unwrapped(max(inner, key=lambda item: item.size))
        return np.abs(np.array([factor for factor in factors if factor], float).reshape(-1, 2))

    def _number(self, node: Node) -> Optional[Tuple[float, bool]]:
        node = unwrapped(node)
        if node not in self._known:
            self._known[node] = self._computed(node)
        return self._known[node]

    def _computed(self, node: Node) -> Optional[Tuple[float, bool]]:
        if node.value is not None:
            return node.value, False
        if node.op == "input" and node.origin and len(node.shape) <= 1:
            argument = self._arguments[node.origin[0]]
            shards = shards_of(argument)
            return float(np.ravel(np.asarray(shards[0].data if shards else argument))[0]), True
        if not (node.inputs and node.eqns) or node.size > 1:
            return None
        operands = [number for number in map(self._number, node.inputs) if number]
        eqn = node.eqns[-1]
        if len(operands) < len(node.inputs) or eqn.primitive.name != node.op:
            return None
        if node.op == "sub" and operands[0] == (1, False) and unwrapped(node.inputs[1]).op == "pow":
            base = self._number(unwrapped(node.inputs[1]).inputs[0])
            if base and not base[1]:  # Adam's 1 - beta ** step, which may be put into the rate
                return 1.0, False
        given = (np.array(n).astype(item.dtype) for (n, _), item in zip(operands, node.inputs))
        try:
            value = float(eqn.primitive.bind(*given, **eqn.params))
        except Exception:  # it has no meaning outside the step, as a collective has none
            return None
        follows = any(follows for _, follows in operands)
        self.source = self.source or (node.source if follows else None)
        return value, follows
