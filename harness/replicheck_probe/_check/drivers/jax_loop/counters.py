"""Advances the counters in a step's state over a call that is skipped."""

from typing import Any, Dict, List

import numpy as np

from replicheck_probe._check.drivers.jax_loop.arguments import shards_of
from replicheck_probe._check.drivers.jax_loop.roles import Roles


class Counters:
    """The whole numbers that a step carries from call to call, and that depend on no data."""

    def __init__(self, roles: Roles) -> None:
        program, outputs = roles.program, roles.program.outputs
        keys = program.after(node for node in program.nodes if node.op.startswith("random_"))
        self._arguments = {
            index: argument
            for index, argument in roles.carried.items()
            if "int" in outputs[index].dtype and len(outputs[index].shape) <= 1
            if outputs[index] not in roles.after_data and outputs[index] not in keys
        }
        self._amounts: Dict[int, int] = {}

    def read(self, arguments: List[Any]) -> Dict[int, int]:
        """Reads them before a call, which may donate them."""
        return {index: _number(arguments[place]) for index, place in self._arguments.items()}

    def learn(self, before: Dict[int, int], results: List[Any]) -> None:
        amounts = {index: _number(results[index]) - old for index, old in before.items()}
        self._amounts = {index: amount for index, amount in amounts.items() if amount > 0}

    def advanced(self, arguments: List[Any], results: List[Any]) -> List[Any]:
        """Returns the results, with each counter one step ahead of its argument."""
        return [
            arguments[self._arguments[index]] + self._amounts[index]
            if index in self._amounts
            else result
            for index, result in enumerate(results)
        ]


def _number(leaf: Any) -> int:
    shards = shards_of(leaf)
    part = shards[0].data if shards else leaf
    return int(np.ravel(np.asarray(part))[:1].sum())
