"""Tells which variable of this run is which of the first run, though a release renames them.

Keras 2 and 3 also list a model's weights in different orders. What both have in common is the order
in which the script makes its layers, and in which each layer makes its weights.
"""

import collections
import contextlib
import re
from typing import Any, Dict, List, Tuple

from replicheck_probe._check.drivers.keras_job import made, variables
from replicheck_probe._check.drivers.keras_job.variables import Named
from replicheck_probe._check.recording import Recording
from replicheck_probe._runner.hook_errors import Unsupported

Layout = List[List[Any]]  # for each weight: its name, its shape and its place

# Where a layer keeps the weights that it has made itself, in Keras 3 and in Keras 2.
_OWN_LISTS = (
    "_trainable_variables",
    "_non_trainable_variables",
    "_trainable_weights",
    "_non_trainable_weights",
)
_LISTED = 3


def paired_weights(model: Any, recording: Recording, call_id: str) -> Named:
    """Returns the model's weights, by the names and in the order of the first run to ask."""
    weights = variables.weights_of(model)
    places = _places(model, weights)
    own = [[name, list(weight.shape), places[name]] for name, weight in weights.items()]
    first = recording.once(f"{call_id}.layout", lambda: own)
    return {entry[0]: weights[name] for entry, name in zip(first, _in_order_of(first, own))}


def paired_slots(optimizers: Named, weights: Named) -> Named:
    """Returns the optimizers' variables, each named after its weight and not by the release."""
    names = {}
    for label, outer in optimizers.items():
        optimizer = variables.inner(outer)
        names[id(vars(optimizer).get("_iterations"))] = f"{label}/iterations"
        order = {id(v): number for number, v in enumerate(variables.variables_of(optimizer))}
        lists = [
            value
            for key, value in vars(optimizer).items()
            if isinstance(value, list) and key not in ("_variables", "_weights")
        ]
        for name, weight in weights.items():
            found = {id(slot) for slot in _slots_for(optimizer, lists, weight)} & set(order)
            for rank, key in enumerate(sorted(found, key=order.__getitem__), 1):
                names[key] = f"{label}/{name}/slot {rank} of {len(found)}"
    return {names.get(id(v), name): v for name, v in variables.slots_of(optimizers).items()}


def _slots_for(optimizer: Any, lists: List[Any], weight: Any) -> List[Any]:
    """The older optimizers of Keras 2 have a table. All others have a list for each kind."""
    if hasattr(optimizer, "get_slot_names"):
        found = []
        for kind in optimizer.get_slot_names():
            with contextlib.suppress(KeyError):
                found.append(optimizer.get_slot(weight, kind))
        return found
    own = vars(optimizer)
    indices = own.get("_trainable_variables_indices") or own.get("_index_dict")
    index = indices.get(optimizer._var_key(weight)) if indices else None
    if index is None or not indices:
        return []
    return [slots[index] for slots in lists if len(slots) == len(indices)]


def _places(model: Any, weights: Named) -> Dict[str, str]:
    """Describes each weight as in `Dense 2, weight 1`. One that no layer has made is `loose`."""
    order = {id(layer): number for number, layer in enumerate(made.so_far("layer"))}
    layers = sorted(model._flatten_layers(), key=lambda layer: order.get(id(layer), len(order)))
    unplaced = {_identity(weight): name for name, weight in weights.items()}
    counts: Dict[str, int] = collections.Counter()
    places = {}
    for layer in layers:
        own = [_identity(weight) for key in _OWN_LISTS for weight in vars(layer).get(key, ())]
        names = [unplaced.pop(key) for key in own if key in unplaced]
        kind = type(layer).__name__
        counts[kind] += bool(names)
        for number, name in enumerate(names, 1):
            places[name] = f"{kind} {counts[kind]}, weight {number}"
    places.update((name, f"loose {number}") for number, name in enumerate(unplaced.values(), 1))
    return places


def _identity(weight: Any) -> int:
    """Under mixed precision, Keras 2 wraps a variable in one that casts it."""
    return id(getattr(weight, "__dict__", {}).get("_variable", weight))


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
