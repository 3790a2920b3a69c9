"""Tells which variable of this run is which of the first run, though a release renames them.

Keras 2 and 3 also list a model's weights in different orders. What both have in common is the order
in which the script makes its layers, and in which each layer makes its weights.
"""

import collections
import re
from typing import Any, Dict, List, Tuple

from replicheck_probe._check.keras import tracking, variables
from replicheck_probe._check.keras.model_parts import ModelParts
from replicheck_probe._check.keras.variables import Named
from replicheck_probe._check.script.shared_store import SharedStore
from replicheck_probe._check.trace import Slot
from replicheck_probe._frameworks.private import keras as private
from replicheck_probe._hooks.errors import Unsupported

Layout = List[List[Any]]  # for each weight: its name, its shape and its place

_LISTED = 3


def paired_weights(parts: ModelParts, shared: SharedStore, call_id: str) -> Named:
    """Returns the weights, by the names and in the order of the first run to ask."""
    weights = parts.weights()
    places = _places(parts, weights)
    own = [[name, list(weight.shape), places[name]] for name, weight in weights.items()]
    first = shared.once(f"{call_id}.layout", lambda: own)
    return {entry[0]: weights[name] for entry, name in zip(first, _in_order_of(first, own))}


def slots_by_weight(optimizers: Named, weights: Named) -> List[Slot]:
    """Says to which weight each variable of the optimizers belongs, and in what role."""
    found: List[Slot] = []
    names = {id(slot): name for name, slot in variables.slots_of(optimizers).items()}
    order = {key: number for number, key in enumerate(names)}
    for label, outer in optimizers.items():
        is_built = any(len(slot.shape) for slot in variables.variables_of(outer))
        for name, weight in weights.items() if is_built else ():
            own = set(map(id, private.slots_for(variables.inner(outer), weight))) & names.keys()
            for rank, key in enumerate(sorted(own, key=order.__getitem__), 1):
                found.append(Slot(names[key], name, f"{label}/slot {rank} of {len(own)}"))
    return found


def paired_slots(optimizers: Named, weights: Named) -> Named:
    """Returns the optimizers' variables, each named after its weight and not by the release."""
    slots = variables.slots_of(optimizers)
    names = {
        id(private.step_counter(variables.inner(optimizer))): f"{label}/iterations"
        for label, optimizer in optimizers.items()
    }
    for slot in slots_by_weight(optimizers, weights):
        label, _, role = slot.role.rpartition("/")
        names[id(slots[slot.name])] = f"{label}/{slot.weight}/{role}"
    return {names.get(id(variable), name): variable for name, variable in slots.items()}


def _places(parts: ModelParts, weights: Named) -> Dict[str, str]:
    """Describes each weight as in `Dense 2, weight 1`. One that no layer has made is `loose`."""
    order = {id(layer): number for number, layer in enumerate(tracking.created("layer"))}
    layers = sorted(parts.layers(), key=lambda layer: order.get(id(layer), len(order)))
    unplaced = {id(private.uncast(weight)): name for name, weight in weights.items()}
    counts: Dict[str, int] = collections.Counter()
    places = {}
    for layer in layers:
        own = [id(private.uncast(weight)) for weight in private.own_weights(layer)]
        names = [unplaced.pop(key) for key in own if key in unplaced]
        kind = type(layer).__name__
        counts[kind] += bool(names)
        for number, name in enumerate(names, 1):
            places[name] = f"{kind} {counts[kind]}, weight {number}"
    places.update((name, f"loose {number}") for number, name in enumerate(unplaced.values(), 1))
    return places


def _in_order_of(first: Layout, own: Layout) -> List[str]:
    """Returns this run's name for each weight of the first run, or raises Unsupported."""
    shapes = [tuple(entry[1]) for entry in own]
    are_alike = shapes == [tuple(entry[1]) for entry in first]
    if are_alike and [entry[0] for entry in own] == [entry[0] for entry in first]:
        return [entry[0] for entry in own]
    by_place = {_key(entry): entry[0] for entry in own}
    if set(by_place) == set(map(_key, first)):
        return [by_place[_key(entry)] for entry in first]
    if are_alike and (len(set(shapes)) == len(shapes) or _endings(own) == _endings(first)):
        return [entry[0] for entry in own]
    sides = (("here", _lacking(own, first)), ("there", _lacking(first, own)))
    raise Unsupported(
        "the model's weights cannot be paired with those of the first run: "
        + "; ".join(f"only {where}, {names}" for where, names in sides if names)
    )


def _key(entry: List[Any]) -> Tuple[str, Tuple[int, ...]]:
    return entry[2], tuple(entry[1])


def _endings(layout: Layout) -> List[str]:
    return [re.sub(r"^.*/|#\d+$", "", entry[0]) for entry in layout]


def _lacking(layout: Layout, other: Layout) -> str:
    known = set(map(_key, other))
    names = [f"{entry[0]} {entry[1]}" for entry in layout if _key(entry) not in known]
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
