"""One step function of a JAX loop, held against itself on other devices."""

import contextlib
import functools
import importlib
import sys
from typing import Any, Callable, Dict, Hashable, List, Optional, Tuple

import numpy as np

from replicheck_probe._check.drivers.jax_loop import arguments, graph
from replicheck_probe._check.drivers.jax_loop.arguments import Placement, Replayer
from replicheck_probe._check.drivers.jax_loop.call import Call, result_names
from replicheck_probe._check.drivers.jax_loop.draws import (
    FIXED,
    MATCHED,
    REAL,
    Draws,
    can_be_matched,
)
from replicheck_probe._check.drivers.jax_loop.program import Program
from replicheck_probe._check.drivers.jax_loop.reading import Reader, Reading
from replicheck_probe._check.drivers.jax_loop.roles import Roles
from replicheck_probe._check.drivers.loop_step import NOISE_STEPS, CannotReplay, LoopStep
from replicheck_probe._check.script_lines import Source
from replicheck_probe._check.script_run import COMPARED, NUDGED, OWN_ROWS, TILED_ROWS, ScriptRun
from replicheck_probe._check.sketch import nudged
from replicheck_probe._runner.hook_errors import own_code
from replicheck_probe._runner.values import ROUNDING

_UNDRAWN = "undrawn"  # a pass that shows whether a difference comes from the random numbers


class Traced:
    """What one trace of a function shows."""

    def __init__(self, call: Call, program: Program, results: Any) -> None:
        self.program = program
        self.results = results
        self.placement = Placement(call, program)
        self.roles = Roles(program, self.placement.unlike)
        self.names = call.names()
        self.row_axes = self.placement.row_axes(call, self.roles, self.names)


class CheckedStep(LoopStep):
    def __init__(
        self,
        run: ScriptRun,
        call_id: str,
        name: str,
        function: Optional[Source],
        call: Call,
        traced: Traced,
    ) -> None:
        trains = traced.roles.has_gradient or name in run.step_names
        super().__init__(run, call_id, trains, name, function)
        self._traced = traced
        stacked = [len(call.leaves[index]) for index in traced.placement.stacked]
        self._devices = stacked[0] if stacked else run.devices
        # The first run's names and roles count: one device cannot tell its batch from its weights.
        own: Dict[str, Any] = {"names": traced.names, "unlike": sorted(traced.placement.unlike)}
        own["matches"] = traced.program.is_manual or bool(
            traced.roles.keys & set(traced.placement.axes)
        )
        first = run.recording.once(f"{call_id}.roles", lambda: own)
        is_alike = len(first["names"]) == len(traced.names)
        self._roles = Roles(traced.program, set(first["unlike"])) if is_alike else traced.roles
        self._reader = Reader(
            self._roles,
            first["names"] if is_alike else traced.names,
            result_names(traced.results),
            self._devices,
            call.function.is_pmap,
        )
        self._matches_draws = bool(first["matches"] and self._roles.draws and run.is_watched)
        self._draws = Draws()
        self._traces: Dict[Hashable, Tuple[Program, Any]] = {
            call.shapes: (traced.program, traced.results)
        }
        self._compiled: Dict[Hashable, Optional[Callable[..., Any]]] = {}
        self._replayer: Optional[Replayer] = None
        self.last_results: List[Any] = []
        self._first: Any = None  # the first step's call, its stored arguments and its meshes
        self._note_program()

    @property
    def can_repeat(self) -> bool:
        return bool(self._first and self.rows)

    def carried_results(self) -> Dict[int, Any]:
        """Returns the last call's results that replace an argument, by that one's position."""
        carried = self._roles.carried.items() if self.last_results else ()
        results = {argument: self.last_results[index] for index, argument in carried}
        return {index: result for index, result in results.items() if self.can_return(result)}

    def repeat(self, state: Dict[int, Any]) -> Dict[str, Any]:
        """Takes the first step again with these arguments in place. Returns its note."""
        call, stored, meshes = self._first
        replayer = self._replayer_for(call, stored)
        arrays = replayer.load(stored)
        for index, array in state.items():
            if arrays[index] is not None:
                arrays[index] = array[0] if array.ndim > arrays[index].ndim else array
        with contextlib.ExitStack() as entered:
            for mesh in meshes:
                entered.enter_context(mesh())
            self._compare(call, replayer.placed(arrays), 0, replayer.rows(arrays))
            if self.run.devices == 1:
                self._measure_noise(call, 0, arrays)
        return self.note_of_first_step

    def _note_first(self, call: Call, stored: Any) -> None:
        if self.run.tries_checkpoints and not self._first:
            with own_code("noting the mesh of a step"):
                self._first = (call, stored, _meshes())

    def _note_program(self) -> None:
        traced, note = self._traced, self.note
        note["is_functional"] = True
        note["is_distributed"] = (
            self.run.devices == 1 or bool(traced.placement.axes) or traced.program.is_manual
        )
        note["least_noise"] = max(ROUNDING.get(node.dtype, 0.0) for node in traced.program.nodes)
        if self._matches_draws:
            self.run.notes.adjusted.add(
                "random numbers: each shard's are the same, for the comparison"
            )
        elif self._roles.draws:
            is_portable = all("fry" in draw.inputs[0].dtype for draw in self._roles.draws)
            note["draws"] = "own" if is_portable else "unmatched"

    def store(self, call: Call) -> Any:
        traced = self._traced
        return arguments.store(
            call, traced.placement, self._roles, traced.row_axes, self.run.recording
        )

    def check_own(self, call: Call, step: int, stored: Any) -> Any:
        self._note_first(call, stored)
        with own_code("preparing a step"):
            rows = self.rows_in(call)
            self.begin(step, rows, rows)
            copies = (
                [leaf.copy() if hasattr(leaf, "copy") else leaf for leaf in call.leaves]
                if self._matches_draws
                else call.leaves
            )
        if self.run.devices == 1:
            self._measure(call, step, stored)
        result = self._compare(call, copies, step, rows)
        if self._matches_draws and not self.run.early_end.is_off:
            return self._run_as_written(call, step, rows)
        return result

    def replay(self, call: Call, step: int, stored: Any) -> None:
        self._note_first(call, stored)
        replayer = self._replayer_for(call, stored)
        with own_code("loading the arguments of a step"):
            arrays = replayer.load(stored)
            rows = replayer.rows(arrays)
        leaves = replayer.placed(arrays)
        self.begin(step, rows, replayer.own_rows)
        self._compare(call, leaves, step, rows)
        for name, order in self.run.replays(rows).items():
            self._pass(call, name, step, replayer.with_rows(arrays, order), rows)
        if self.run.explains and self._matches_draws:
            self._pass(call, _UNDRAWN, step, arrays, rows)
        if self.run.explains and step == 0:
            with own_code("describing a step"):
                program, _ = self._trace(call, leaves)
                self.note["graph"] = graph.describe(program, self._roles.batch, self._reader.names)
        elif self.run.devices == 1 and not self.run.explains:
            self._measure(call, step, stored)

    def run_own(self, call: Call) -> Any:
        if self.note["count"] == 1 and self.rows:
            return self._run_as_written(call, 0, self.rows[0])
        return self._execute(call, call.leaves, self._own_draws, self._first_rows(call))

    def can_return(self, result: Any) -> bool:
        """The script may have donated it to another function."""
        leaves = sys.modules["jax"].tree_util.tree_leaves(result)
        return not any(leaf.is_deleted() for leaf in leaves if hasattr(leaf, "is_deleted"))

    @property
    def _own_draws(self) -> int:
        """A script that records has its values compared, so it gets the same draws in every run."""
        return MATCHED if self.run.early_end.is_off else REAL

    def _run_as_written(self, call: Call, step: int, rows: int) -> Any:
        """Makes the script's own call, in which its replicas may drift where a replay's do not."""
        result, reading = self._read(call, call.leaves, self._own_draws, rows)
        self.keep(COMPARED, step, {"drift": reading["drift"]})
        return result

    def _compare(self, call: Call, leaves: List[Any], step: int, rows: int) -> Any:
        with own_code("reading the learning rate"):
            rates = self._reader.rates(leaves)
        self._draws.take()
        result, reading = self._read(call, leaves, MATCHED, rows)
        with own_code("reading a step"):
            self.keep(COMPARED, step, {**reading, **rates})
            if step == 0:
                self.keep(COMPARED, 0, self._reader.describe(self.last_results))
                counts, repeated = self._draws.take()
                self.keep(COMPARED, 0, {"draws": {str(n): count for n, count in counts.items()}})
                for number in sorted(repeated):
                    self.note["sources"][f"draw {number}"] = self._roles.draws[number].source
        return result

    def _measure(self, call: Call, step: int, stored: Any) -> None:
        """Measures the rounding noise, and whether the step divides by a constant batch size."""
        if step >= NOISE_STEPS:
            return
        replayer = self._replayer_for(call, stored)
        arrays = replayer.load(stored)
        rows, own = replayer.rows(arrays), replayer.own_rows
        self._measure_noise(call, step, arrays)
        if step == 0 and 0 < own < rows and not rows % own:
            self._pass(call, OWN_ROWS, 0, replayer.with_rows(arrays, np.arange(own)), rows)
            self._pass(call, TILED_ROWS, 0, replayer.with_rows(arrays, np.arange(rows) % own), rows)

    def _measure_noise(self, call: Call, step: int, arrays: List[Any]) -> None:
        replayer = self._replayer
        assert replayer
        kept = replayer.batch
        moved = [a if a is None or i in kept else nudged(a) for i, a in enumerate(arrays)]
        self._pass(call, NUDGED, step, moved, replayer.rows(arrays))
        if step == 0:
            self.keep(
                "resolution",
                0,
                self._reader.resolution(self._reader.before(replayer.placed(arrays))),
            )

    def _pass(self, call: Call, name: str, step: int, arrays: List[Any], rows: int) -> None:
        assert self._replayer
        mode = FIXED if name == _UNDRAWN else MATCHED
        self.keep(name, step, self._read(call, self._replayer.placed(arrays), mode, rows)[1])

    def _read(self, call: Call, leaves: List[Any], mode: int, rows: int) -> Tuple[Any, Reading]:
        with own_code("reading the arguments of a step"):
            before = self._reader.before(leaves)
        result = self._execute(call, leaves, mode, rows)
        with own_code("reading a step"):
            return result, self._reader.read(self.last_results, before, rows // self._devices)

    def _execute(self, call: Call, leaves: List[Any], mode: int, rows: int) -> Any:
        """Runs the step to its end, so that an error or a hang in it shows here."""
        jax = sys.modules["jax"]
        compiled = self._with_matched_draws(call, leaves, rows) if self._matches_draws else None
        if compiled:
            self._draws.mode = mode
            tree = jax.tree_util.tree_structure(self._trace(call, leaves)[1])
            result = jax.tree_util.tree_unflatten(tree, compiled(*leaves))
        else:
            result = call.with_leaves(*leaves)
        self.last_results = jax.tree_util.tree_leaves(jax.block_until_ready(result))
        return result

    def _with_matched_draws(self, call: Call, leaves: List[Any], rows: int) -> Any:
        key = (rows, *map(np.shape, leaves))
        if key not in self._compiled:
            program, _ = self._trace(call, leaves)
            with own_code("matching the random draws"):
                own = [list(draw.shape) for draw in program.draws]
                shapes = self.run.recording.once(f"{self.note['id']}.draws{rows}", lambda: own)
                self._compiled[key] = None
                if can_be_matched(program, shapes):
                    self._compiled[key] = self._draws.compile(program, shapes)
                else:
                    self.note["draws"] = "unmatched"
        return self._compiled[key]

    def _trace(self, call: Call, leaves: List[Any]) -> Tuple[Program, Any]:
        shapes = tuple(map(np.shape, leaves))
        if shapes not in self._traces:
            self._traces[shapes] = call.trace(leaves)
        return self._traces[shapes]

    def _replayer_for(self, call: Call, stored: Any) -> Replayer:
        if not self._replayer:
            self._replayer = Replayer(call, self._traced.placement, stored, self.run.recording)
        if len(stored) != len(call.leaves):
            raise CannotReplay("it has other arguments there")
        return self._replayer

    def rows_in(self, call: Call) -> int:
        if self._replayer:
            return self._replayer.rows_in(call.leaves)
        for index, axis in sorted(self._traced.row_axes.items())[-1:]:
            shape: Tuple[int, ...] = np.shape(call.leaves[index])
            return (
                shape[0] * shape[axis + 1]
                if index in self._traced.placement.stacked
                else shape[axis]
            )
        return 0

    def _first_rows(self, call: Call) -> int:
        """The rows by which the shapes of this call's draws are stored."""
        is_usual = self.rows and call.shapes == next(iter(self._traces))
        return self.rows[0] if is_usual else self.rows_in(call) or (self.rows or [0])[-1]


def _meshes() -> List[Callable[[], Any]]:
    """Returns a way back into each mesh that is in force: that of `with mesh`, and `set_mesh`'s."""
    jax, module = sys.modules["jax"], importlib.import_module("jax._src.mesh")
    found: List[Callable[[], Any]] = []
    entered = getattr(getattr(module, "thread_resources", None), "env", None)
    if entered and not entered.physical_mesh.empty:
        found.append(lambda: entered.physical_mesh)
    mesh = getattr(module, "get_concrete_mesh", lambda: None)()
    if mesh is not None and not getattr(mesh, "empty", True):
        enter = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
        found.append(functools.partial(enter, mesh))
    return found
