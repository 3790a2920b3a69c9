"""What Orbax saves, by a checkpointer or a manager. Flax's `checkpoints` module uses those too.

A later step may donate the saved arrays, so the files are copied as the script writes them.
"""

import contextlib
import inspect
import os
import shutil
import sys
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from replicheck_probe._check.checkpoints.attempt import LOAD, STEP, LoadAttempt
from replicheck_probe._check.checkpoints.format import (
    MOST_FROM_A_LINE,
    Format,
    Saves,
    name_of,
)
from replicheck_probe._check.checkpoints.records import SavedCheckpoint
from replicheck_probe._check.drivers.jax_loop.arguments import as_array
from replicheck_probe._check.drivers.jax_loop.step import JaxStep
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.shared_store import digest
from replicheck_probe._check.sketch import sketch
from replicheck_probe._frameworks.private import jax as private
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch
from replicheck_probe._runner.values import key_name

_PACKAGE = "orbax.checkpoint"
ONLY, _DEFAULT = "", "default"  # the one item of a checkpointer, and that of a manager
_MOST_COPIES = 8  # of one tree, as its training goes on
_TREES = ("Standard", "PyTree")
_NOT_DUE = "its manager did not save in the shortened run"


class OrbaxItem(NamedTuple):
    kind: str  # as in the name of its class of arguments, such as `Standard` in `StandardSave`
    tree: Any


class _Tree:
    """The saves from one line that have one structure."""

    def __init__(self) -> None:
        self.targets: Dict[str, OrbaxItem] = {}  # with the shapes and shardings of this run
        self.entry: Optional[SavedCheckpoint] = None
        self.copied_at: List[int] = []


class OrbaxTrees(Format):
    def __init__(self, script: ScriptRun, saves: Saves) -> None:
        super().__init__(script, saves)
        self._trees: Dict[str, Dict[Any, _Tree]] = {}  # by line, and by the names of the leaves
        self.directory: Any = None  # the last that a checkpointer was given

    def install(self) -> None:
        after_import(_PACKAGE, self._watch)

    def _watch(self, ocp: Any) -> None:
        for name in ("Checkpointer", "AsyncCheckpointer", "StandardCheckpointer"):
            owner = getattr(ocp, name, object)
            if "save" in vars(owner):
                patch(owner, "save", self._save)
        patch(ocp.CheckpointManager, "save", self._save)

    def _save(self, real: Any, owner: Any, *arguments: Any, **keywords: Any) -> Any:
        is_manager = hasattr(owner, "latest_step")
        if not is_manager:
            self.directory = arguments[0] if arguments else keywords.get("directory")
        return self.noting(
            lambda: real(owner, *arguments, **keywords),
            lambda: _items(real, owner, arguments, keywords),
            manager=owner if is_manager else None,
            wait=lambda _: getattr(owner, "wait_until_finished", lambda: None)(),
        )

    def noting(
        self,
        save: Callable[[], Any],
        items_of: Callable[[], Dict[str, OrbaxItem]],
        manager: Any,
        wait: Callable[[Any], Any],
    ) -> Any:
        """Makes the script's save, and copies `directory` once `wait` has seen it end."""
        if self.saves.is_saving or self.script.is_over:
            return save()
        with self.saves.saving() as line:
            with own_code("looking at a save of Orbax"):
                items = items_of()
                key, tree = self._tree_for(line, items)
            result = save()
            if manager and not result:  # it is not due at this step
                if not (tree and tree.entry):
                    self.saves.left_out[name_of(manager.directory)] = _NOT_DUE
            elif tree and self._is_to_be_copied(tree):
                wait(result)
                name = name_of(manager.directory if manager else self.directory)
                self.saves.left_out.pop(name, None)
                with self.saves.keeping(name):
                    tree.entry = self._copy(key, name, bool(manager), items)
        return result

    def restore(self, folder: str, is_managed: bool, targets: Dict[str, OrbaxItem]) -> Any:
        return _restore(folder, is_managed, targets)

    def _tree_for(self, line: str, items: Dict[str, OrbaxItem]) -> Tuple[Any, Optional[_Tree]]:
        trees = self._trees.setdefault(line, {})
        names = tuple(leaves_of({n: item.tree for n, item in items.items() if item.kind in _TREES}))
        if names not in trees and len(trees) == MOST_FROM_A_LINE:
            self.saves.left_out[f"further trees at {line}"] = "they are more than a gate loads"
            return None, None
        tree = trees.setdefault(names, _Tree())
        for name, item in items.items():
            is_tree = item.kind in _TREES
            tree.targets[name] = item._replace(tree=_abstract(item.tree) if is_tree else None)
        return [line, list(trees).index(names)], tree

    def _is_to_be_copied(self, tree: _Tree) -> bool:
        """The last one has the most training in it, but a step that was skipped adds none."""
        is_new = self.script.calls_made not in tree.copied_at and len(tree.copied_at) < _MOST_COPIES
        if self.saves.are_kept and is_new:
            tree.copied_at.append(self.script.calls_made)
        return self.saves.are_kept and is_new

    def _copy(
        self, key: List[Any], name: str, is_manager: bool, items: Dict[str, OrbaxItem]
    ) -> SavedCheckpoint:
        saved_id = f"{type(self).__name__}{list(self._trees).index(key[0])}-{key[1]}"
        copy = os.path.join(self.saves.new_folder(saved_id), "0")
        shutil.copytree(str(self.directory), copy)
        for item_name, item in items.items():
            if item.kind not in (*_TREES, "Json"):
                why = f"the gate does not load an item of the kind {item.kind}"
                self.saves.left_out[f"{name}/{item_name}".rstrip("/")] = why
        leaves = leaves_of({n: item.tree for n, item in items.items() if item.kind in _TREES})
        details = {
            "number": key[1],
            "is_managed": is_manager,
            "has_trees": bool(leaves),
            "arguments": self._as_arguments(leaves),
        }
        devices = self.script.devices
        return SavedCheckpoint(saved_id, name, "Orbax", key[0], devices, True, False, details)

    def _as_arguments(self, leaves: Dict[str, Any]) -> Dict[str, Dict[int, str]]:
        """Tells by their values which leaves are which arguments of each training step."""
        names = {_digest(as_array(leaf)): name for name, leaf in leaves.items() if _is_number(leaf)}
        found: Dict[str, Dict[int, str]] = {}
        for step in self._steps():
            for index, result in step.carried_results().items():
                array = as_array(result)
                for key in map(_digest, [array, *array[:1]] if array.ndim else [array]):
                    if key in names:  # the second is one device's copy
                        found.setdefault(step.call.id, {}).setdefault(index, names[key])
        return found

    def _steps(self) -> List[JaxStep]:
        steps = (step for step in self.script.steps if isinstance(step, JaxStep))
        return [step for step in steps if step.call.trains and step.can_repeat]

    def write(self, has_unseen_saves: bool) -> List[SavedCheckpoint]:
        trees = (tree for trees in self._trees.values() for tree in trees.values())
        return [tree.entry for tree in trees if tree.entry and tree.entry.details["has_trees"]]

    def load(self, attempt: LoadAttempt) -> None:
        entry, line = attempt.saved.details, attempt.saved.line
        trees = list(self._trees.get(line, {}).values())
        if len(trees) <= entry["number"]:
            attempt.give_up(f"the script did not come to its save at {line}")
            return
        targets = trees[entry["number"]].targets
        with attempt.stage(LOAD):
            restored = leaves_of(self.restore(attempt.folder, entry["is_managed"], targets))
        if not attempt.has_loaded:
            return
        requested = leaves_of({name: item.tree for name, item in targets.items()})
        for name, leaf in restored.items():
            if type(leaf).__name__ == "ShapeDtypeStruct":
                attempt.record.unrestored.append(f"weights/{name}")
            elif not _is_number(leaf):
                attempt.keep("weights", name, sketch(np.array(str(leaf))))
            else:
                attempt.keep("weights", name, sketch(as_array(leaf)))
                attempt.record.forms[name] = _form(leaf, requested.get(name))
        for step in self._steps():
            names = entry["arguments"].get(step.call.id, {})
            if names and all(_is_number(restored.get(name)) for name in names.values()):
                state = {int(index): as_array(restored[name]) for index, name in names.items()}
                with attempt.stage(STEP):
                    attempt.add_call(step.repeat(state))


def _items(real: Any, owner: Any, arguments: Any, keywords: Dict[str, Any]) -> Dict[str, OrbaxItem]:
    """Returns what a call saves, by the names of the items."""
    given = dict(keywords)
    with contextlib.suppress(TypeError):
        given.update(inspect.signature(real).bind(owner, *arguments, **keywords).arguments)
    is_manager = hasattr(owner, "latest_step")
    only = _DEFAULT if is_manager else ONLY
    for value in (*arguments[1:], keywords.get("args")):
        if value is not None and type(value).__name__ in ("Composite", "CompositeArgs"):
            return {name: _item(part) for name, part in value.items() if part is not None}
        if type(value).__name__.endswith(("Save", "SaveArgs")):
            return {only: _item(value)}
    named = (given[name] for name in ("items", "item", "state") if name in given)
    tree = next(named, arguments[1] if len(arguments) > 1 else None)
    if not is_manager:
        return {only: OrbaxItem(_kind_of(private.ORBAX_HANDLER.of(owner)), tree)}
    if private.saves_one_item(owner) or not isinstance(tree, dict):
        return {only: OrbaxItem("PyTree", tree)}
    return {n: OrbaxItem("PyTree" if has_arrays(t) else "Json", t) for n, t in tree.items()}


def has_arrays(tree: Any) -> bool:
    return any(hasattr(leaf, "shape") for leaf in leaves_of({ONLY: tree}).values())


def _item(args: Any) -> OrbaxItem:
    return OrbaxItem(_kind_of(args), getattr(args, "item", None))


def _kind_of(value: Any) -> str:
    """Returns the kind of a handler or of save arguments. A checkpointer may wrap its handler."""
    if type(value).__name__.endswith(private.ORBAX_WRAPPED_HANDLER.owner):
        value = private.ORBAX_WRAPPED_HANDLER.of(value)
    name = type(value).__name__
    return next((kind for kind in (*_TREES, "Json") if name.startswith(kind)), name)


def _restore(folder: str, is_managed: bool, targets: Dict[str, OrbaxItem]) -> Dict[str, Any]:
    """Restores the items as a script would, each onto the devices of this run."""
    ocp = sys.modules[_PACKAGE]
    requested = {}
    for name, (kind, tree) in targets.items():
        if kind == "Standard":
            requested[name] = ocp.args.StandardRestore(tree)
        elif kind == "PyTree":
            each = ocp.checkpoint_utils.construct_restore_args(tree)
            requested[name] = ocp.args.PyTreeRestore(tree, restore_args=each)
        elif kind == "Json":
            requested[name] = ocp.args.JsonRestore()
    path = os.path.join(folder, "0")
    if ONLY in requested:
        handler = getattr(ocp, f"{targets[ONLY].kind}CheckpointHandler")()
        return {ONLY: ocp.Checkpointer(handler).restore(path, args=requested[ONLY])}
    args = ocp.args.Composite(**requested)
    if is_managed:
        restored = ocp.CheckpointManager(folder).restore(0, args=args)
    else:
        restored = ocp.Checkpointer(ocp.CompositeCheckpointHandler()).restore(path, args=args)
    return {name: restored[name] for name in requested}


def _abstract(tree: Any) -> Any:
    """Returns the tree without its values."""
    jax = sys.modules["jax"]

    def of_leaf(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=leaf.sharding)
        if isinstance(leaf, np.ndarray):
            return np.zeros(leaf.shape, leaf.dtype)
        return type(leaf)() if isinstance(leaf, (int, float, str)) else leaf

    return jax.tree_util.tree_map(of_leaf, tree)


def leaves_of(trees: Dict[str, Any]) -> Dict[str, Any]:
    found: Dict[str, Any] = {}
    for item, tree in trees.items():
        for path, leaf in sys.modules["jax"].tree_util.tree_flatten_with_path(tree)[0]:
            parts = [part for part in map(key_name, path) if part not in ("value", "raw_value")]
            name = "/".join(parts if item in (ONLY, _DEFAULT) else [item, *parts])
            found[f"{name}#{len(found)}" if name in found else name] = leaf
    return found


def _is_number(leaf: Any) -> bool:
    is_array = hasattr(leaf, "dtype") and type(leaf).__name__ != "ShapeDtypeStruct"
    return isinstance(leaf, (int, float)) or (is_array and str(leaf.dtype)[0] not in "<O|")


def _form(leaf: Any, target: Any) -> str:
    """Describes an array by its shape and type, and says if it is not where it was asked for."""
    if not np.shape(leaf):
        return "one number"
    sharding, own = getattr(target, "sharding", None), getattr(leaf, "sharding", None)
    if np.shape(leaf) != getattr(target, "shape", np.shape(leaf)):
        return f"{leaf.dtype}{list(leaf.shape)} where the script has {list(target.shape)}"
    is_placed = sharding is None or (own is not None and own.is_equivalent_to(sharding, leaf.ndim))
    return f"{leaf.dtype}{list(leaf.shape)}" + ("" if is_placed else " on other devices")


def _digest(array: Any) -> Tuple[Any, ...]:
    return array.shape, digest(np.asarray(array, np.float64).tobytes())
