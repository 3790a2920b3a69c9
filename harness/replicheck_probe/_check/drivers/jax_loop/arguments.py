"""Stores a step's arguments, and lays stored ones out for another number of devices.

An argument is *stacked* if its first axis has one entry for each device, as under `pmap`.
"""

import sys
from typing import Any, Dict, List, NamedTuple, Optional, Set, Tuple

import numpy as np

from replicheck_probe._check.drivers.jax_loop.call import JaxCall
from replicheck_probe._check.drivers.jax_loop.program import Program, split_axis
from replicheck_probe._check.drivers.jax_loop.roles import Roles
from replicheck_probe._check.engine.loop import CannotReplay
from replicheck_probe._check.script.shared_store import SharedStore
from replicheck_probe._frameworks.private.jax import is_committed

Shape = Tuple[int, ...]


def as_array(leaf: Any) -> Any:
    """Returns the numbers of a key, and half precision widened."""
    is_key = str(getattr(leaf, "dtype", "")).startswith("key")
    array = np.asarray(sys.modules["jax"].random.key_data(leaf) if is_key else leaf)
    is_narrow = array.dtype.name.startswith(("bfloat", "float8", "float16"))
    return array.astype(np.float32) if is_narrow else array


def shards_of(leaf: Any) -> Any:
    """Returns the shards that this process holds. A NumPy array has none."""
    try:
        return getattr(leaf, "addressable_shards", ())
    except ValueError:  # a bug of JAX, as in the case device_put_unreadable_shards
        return leaf.copy().addressable_shards


def on_the_host(leaf: Any) -> Any:
    """Returns it with no sharding. `jit` misreads those of `pmap` in some releases."""
    jax = sys.modules["jax"]
    if str(getattr(leaf, "dtype", "")).startswith("key"):
        return jax.random.wrap_key_data(as_array(leaf), impl=jax.random.key_impl(leaf))
    return np.asarray(leaf)


def are_alike(stack: Any) -> bool:
    return all(part.tobytes() == stack[0].tobytes() for part in stack[1:])


class Placement:
    """How the script spreads the arguments of one call over the devices."""

    def __init__(self, call: JaxCall, program: Program) -> None:
        self.axes: Dict[int, int] = dict(program.split_axes)  # along which each is split
        for index, leaf in enumerate(call.leaves):
            sharding = getattr(leaf, "sharding", None)
            if sharding and not (sharding.is_fully_replicated or call.function.is_pmap):
                pairs = enumerate(zip(leaf.shape, sharding.shard_shape(leaf.shape)))
                split = (axis for axis, (whole, part) in pairs if whole != part)
                self.axes[index] = next(split, 0)
            elif split_axis(sharding) is not None and not call.function.is_pmap:
                self.axes.setdefault(index, split_axis(sharding) or 0)
        self.stacked = set(self.axes) if call.function.is_pmap else _stacked_by_hand(program)
        self.per_device = {
            index
            for index in self.axes
            if index not in self.stacked or not are_alike(as_array(call.leaves[index]))
        }

    def row_axes(self, call: JaxCall, roles: Roles, names: List[str]) -> Dict[int, int]:
        """The arguments that are the batch, each with its axis of rows in one device's part."""
        axes, sizes = {}, {}
        # An axis of length 1 that the weights have too comes from a `vmap` around the whole step.
        shapes = [np.shape(call.leaves[index]) for index in self.stacked]
        is_wrapped = bool(roles.carried) and all(shape[1:2] == (1,) for shape in shapes)
        for index in self.axes.keys() - roles.keys - set(roles.carried.values()):
            is_stacked, shape = index in self.stacked, np.shape(call.leaves[index])
            skipped = is_wrapped or index in roles.program.scanned
            axis = int(skipped) if is_stacked else self.axes[index]
            if axis + is_stacked < len(shape):
                axes[index], sizes[index] = axis, shape[axis + is_stacked]
        batch = [index for index in axes if index in roles.batch]
        if not batch:
            return {}
        # Weights may be split too, and a mask of ones is alike on all devices.
        parameters = [name.partition("/")[0] for name in names]
        main = min(batch, key=lambda index: (parameters.count(parameters[index]), -index))
        with_rows = {parameters[index] for index in batch if sizes[index] == sizes[main]}
        return {
            index: axis
            for index, axis in axes.items()
            if sizes[index] == sizes[main]
            and (
                parameters[index] == names[index]
                or (
                    parameters[index] in with_rows
                    and all(
                        sizes.get(i) == sizes[main]
                        for i in batch
                        if parameters[i] == parameters[index]
                    )
                )
            )
        }


def _stacked_by_hand(program: Program) -> Set[int]:
    """The arguments from which a function under `shard_map` takes its one entry."""
    return {
        node.inputs[0].origin[0]
        for node in program.nodes
        if node.op in ("squeeze", "slice", "dynamic_slice", "reshape")
        and node.inputs[0].op == "enter"
        and node.inputs[0].origin
        and node.inputs[0].shape[:1] == (1,) != node.inputs[0].inputs[0].shape[:1]
        and node.size == node.inputs[0].size
        and (node.op != "reshape" or node.shape == node.inputs[0].shape[1:])
    }


def store_arguments(
    call: JaxCall, placement: Placement, roles: Roles, row_axes: Dict[int, int], shared: SharedStore
) -> List[Dict[str, Any]]:
    entries = []
    for index, leaf in enumerate(call.leaves):
        array, is_stacked = as_array(leaf), index in placement.stacked
        entry = {
            "copies": len(array) if is_stacked else 0,
            "axis": row_axes.get(index),
            "is_own": index in roles.keys and index in placement.axes,
            "is_carried": index in roles.carried.values(),
        }
        is_once = is_stacked and are_alike(array)
        entries.append(dict(entry, array=shared.store(array[:1] if is_once else array)))
    return entries


class _Layout(NamedTuple):
    """How this run takes one stored argument."""

    axis: Optional[int]  # along which the devices' parts are joined, or the rows run
    is_rows: bool
    copies: int  # if this run has it stacked


class Replayer:
    """Makes this run's arguments from stored ones. The first call of each run tells how."""

    def __init__(
        self, call: JaxCall, placement: Placement, first: List[Dict[str, Any]], shared: SharedStore
    ) -> None:
        self._own, self._shared = list(call.leaves), shared
        if any(placement.axes[index] for index in placement.stacked):
            raise CannotReplay("pmap maps another axis than the first")
        self._layouts = [
            _layout(entry, leaf, index in placement.stacked, call.function.is_pmap)
            for index, (entry, leaf) in enumerate(zip(first, self._own))
        ]
        self._shardings = [_sharding(leaf) for leaf in self._own]
        for index in (index for index, entry in enumerate(first) if entry["is_own"]):
            self._own[index] = self._own[index].copy()  # the script's own call may donate it
        self._batch = [index for index, layout in enumerate(self._layouts) if layout.is_rows]
        self.own_size = self.batch_size_of(self._own)
        self._first = first

    def batch_size_of(self, leaves: List[Any]) -> int:
        """Returns the size of the batch in arguments that the script gave."""
        for index in self._batch[-1:]:
            axis, _, copies = self._layouts[index]
            return int(np.shape(leaves[index])[(axis or 0) + bool(copies)] * (copies or 1))
        return 0

    @property
    def batch(self) -> Set[int]:
        return set(self._batch)

    def load(self, stored: List[Dict[str, Any]]) -> List[Any]:
        """Returns each argument as one device would have it. None is for this run's own."""
        arrays = []
        for entry, layout in zip(stored, self._layouts):
            array = self._shared.load(entry["array"])
            if entry["copies"] and layout.axis is not None:
                parts = list(array) * (entry["copies"] // len(array))
                array = np.concatenate(parts, layout.axis)
            elif entry["copies"]:
                array = array[0]
            arrays.append(None if entry["is_own"] else array)
        return arrays

    def stored_size(self, arrays: List[Any]) -> int:
        return sum(arrays[i].shape[self._layouts[i].axis] for i in self._batch[-1:])

    def with_rows(self, arrays: List[Any], rows: Any) -> List[Any]:
        count = self.stored_size(arrays)
        return [
            np.take(array, rows, layout.axis)
            if layout.is_rows and array.shape[layout.axis] == count
            else array
            for array, layout in zip(arrays, self._layouts)
        ]

    def in_first_order(self, result: Any, rows: int) -> Any:
        """Orders a stacked result as the first run's shards do, if its rows are on a later axis.

        That run took the first axis for the rows. Only this one's shapes show otherwise.
        """
        for index in self._batch[-1:]:
            (axis, _, copies), entry = self._layouts[index], self._first[index]
            is_later = axis and copies and entry["copies"] and axis != entry["axis"]
            shape = np.shape(result)
            if axis and is_later and shape[axis + 1 : axis + 2] == (rows // copies,):
                shards = np.array_split(as_array(result), entry["copies"] // copies, axis + 1)
                return np.concatenate([s.reshape(copies, -1) for s in shards], 1)
        return result

    def placed(self, arrays: List[Any]) -> List[Any]:
        """Returns them with the types and on the devices of this run's own."""
        return [
            self._placed(*items) for items in zip(arrays, self._own, self._layouts, self._shardings)
        ]

    def _placed(self, array: Any, own: Any, layout: _Layout, sharding: Any) -> Any:
        jax = sys.modules["jax"]
        if array is None:
            return own.copy()  # the step may donate it
        if layout.copies and layout.axis is None:
            array = np.broadcast_to(array, (layout.copies, *array.shape))
        elif layout.copies and layout.axis is not None:
            if array.shape[layout.axis] % layout.copies:
                raise CannotReplay(f"{layout.copies} devices cannot share its batch")
            array = np.stack(np.split(array, layout.copies, layout.axis))
        if not hasattr(own, "dtype"):
            return array.item()
        if str(own.dtype).startswith("key"):
            array = jax.random.wrap_key_data(np.array(array), impl=jax.random.key_impl(own))
        elif getattr(own, "weak_type", False) and not array.shape:
            array = jax.numpy.asarray(array.item())
        else:
            array = np.array(array, own.dtype)
        return jax.device_put(array, sharding) if sharding else array


def _sharding(leaf: Any) -> Any:
    """Returns the sharding that the script chose. That of the older `pmap` fits one shape only."""
    is_placed = isinstance(leaf, sys.modules["jax"].Array) and is_committed(leaf)
    return leaf.sharding if is_placed and "Pmap" not in type(leaf.sharding).__name__ else None


def _layout(entry: Dict[str, Any], leaf: Any, is_stacked: bool, is_pmap: bool) -> _Layout:
    is_key = str(getattr(leaf, "dtype", "")).startswith("key")
    stored: Shape = tuple(entry["array"]["shape"][bool(entry["copies"]) : -1 if is_key else None])
    own: Shape = np.shape(leaf)
    # On one device, nothing shows that the script stacks an argument by hand.
    is_stacked = is_stacked or bool(entry["copies"] and not is_pmap and len(own) > len(stored))
    copies, own = (own[0], own[1:]) if is_stacked else (0, own)
    others = [axis for axis, (a, b) in enumerate(zip(stored, own)) if a != b]
    if entry["is_own"]:
        return _Layout(None, False, copies)
    is_shared_out = entry["copies"] or copies
    if (
        len(stored) != len(own)
        or others[1:]
        or (others and entry["is_carried"] and not is_shared_out)
    ):
        raise CannotReplay(f"an argument has the shape {list(own)} there, and not {list(stored)}")
    axis = others[0] if others else entry["axis"]
    return _Layout(axis, axis is not None and not entry["is_carried"], copies)
