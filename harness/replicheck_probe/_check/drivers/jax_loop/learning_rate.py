"""Reads the numbers by which a step multiplies a weight's update last: its learning rate.

A script may multiply that by the number of devices, and the updates then differ by design.
"""

from typing import Any, Callable, Dict, List, Optional, Tuple

import numpy as np

from replicheck_probe._check.drivers.jax_loop.program import Node
from replicheck_probe._check.drivers.jax_loop.roles import Roles, unwrapped

# What schedules are made of. JAX itself would compile a program for each.
_OPERATIONS: Dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "pow": np.power,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "floor": np.floor,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "select_n": lambda which, *cases: cases[int(which)],
    "clamp": lambda low, x, high: np.clip(x, low, high),
}


class Rates:
    def __init__(self, roles: Roles, arguments: List[Any]) -> None:
        self._roles = roles
        self._arguments = arguments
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
            return float(np.ravel(self._arguments[node.origin[0]])[0]), True
        if node.op not in _OPERATIONS or node.size > 1:
            return None
        operands = [number for number in map(self._number, node.inputs) if number]
        if len(operands) < len(node.inputs):
            return None
        with np.errstate(all="ignore"):
            value = _OPERATIONS[node.op](*(np.float64(number) for number, _ in operands))
        return float(value), any(follows for _, follows in operands)
