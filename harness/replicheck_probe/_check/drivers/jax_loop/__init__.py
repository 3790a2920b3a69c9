"""The driver for a JAX loop: it finds the steps among the functions that the script compiles."""

import functools
import importlib
import importlib.util
import sys
import types
from typing import Any, Callable, Dict, Hashable, List, Optional, Set

from replicheck_probe._check.drivers.driver import Driver
from replicheck_probe._check.drivers.jax_loop.call import CompiledFunction, JaxCall
from replicheck_probe._check.drivers.jax_loop.origins import Origins
from replicheck_probe._check.drivers.jax_loop.program import Program
from replicheck_probe._check.drivers.jax_loop.real_step import JaxRealStep, guess_row_ranks
from replicheck_probe._check.drivers.jax_loop.stand_ins import StandIn, transforming
from replicheck_probe._check.drivers.jax_loop.step import JaxStep, Traced
from replicheck_probe._check.engine.loop import StepsByForm, function_id
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.script.adapter import ScriptAdapter
from replicheck_probe._check.script.early_end import NO_STEP_ALONE
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_line, definition
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._frameworks.private.jax import IS_OUTSIDE_A_TRACE
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch, patch_everywhere, release

_OLDEST = "0.4.13"


class JaxLoop(Driver):
    """Patches `jit`, `pmap`, `shard_map` and `scan`. Flax and Equinox call those too."""

    modules = ("jax",)

    def __init__(self, script: ScriptRun, adapter: ScriptAdapter, job: Optional[JobRun]) -> None:
        super().__init__(script, adapter, job)
        self._origins = Origins()
        self._no_steps: Set[Optional[SourceLine]] = {None}  # of the gradients outside `jit`
        self._real_steps: Dict[Hashable, JaxRealStep] = {}
        self._functions: List[CompiledFunction] = []  # the user's own
        self._steps: StepsByForm[JaxStep] = StepsByForm(script)

    def install(self, module: Any) -> None:
        if release(module.__version__) < release(_OLDEST):
            self.script.trace.too_old = f"JAX {_OLDEST} or later, and this is {module.__version__}"
        if self.script.trace.too_old or self.is_bare:
            return
        if self.job:
            self._origins.watch(module)
            # Keras has the real `jit` if it imported JAX itself, or if a fork server imported both.
            taken, handler = types.SimpleNamespace(jit=module.jit), transforming(self._stand_in)
            after_import("keras", lambda _: patch_everywhere(taken, "jit", handler))
        self._is_outside_a_trace = IS_OUTSIDE_A_TRACE.load()
        # These names are public. A script cannot call one that its release lacks.
        owners = [(module, "jit"), (module, "pmap"), (module, "shard_map")]
        for name in ("shard_map", "pjit"):
            if importlib.util.find_spec(f"jax.experimental.{name}"):
                owners.append((importlib.import_module(f"jax.experimental.{name}"), name))
        for owner, name in owners:
            if name in dir(owner):
                patch(owner, name, transforming(self._stand_in, is_pmap=name == "pmap"))
        patch(module.lax, "scan", self._scan)
        patch(module, "grad", transforming(self._noticed))
        patch(module, "value_and_grad", transforming(self._noticed))

    def uncalled(self) -> List[str]:
        sources = (definition(own.plain) for own in self._functions if not own.was_called)
        return [f"{source.function}()" for source in sources if source]

    def _stand_in(self, function: CompiledFunction) -> StandIn:
        if self._is_at_the_top and definition(function.plain):
            self._functions.append(function)
        return StandIn(function, self._call)

    def _noticed(self, function: CompiledFunction) -> Any:
        """Watches a gradient that is taken outside any compiled function."""
        function.is_eager = True

        @functools.wraps(function.real)
        def gradient(*arguments: Any, **keywords: Any) -> Any:
            trace, source = self.script.trace, definition(function.plain)
            if self._is_at_the_top and source not in self._no_steps:
                as_a_step = self._as_a_step(function, arguments, keywords)
                if as_a_step:
                    return as_a_step()
                self._no_steps.add(source)
            if not (self.script.is_busy or trace.unchecked_gradient):
                trace.unchecked_gradient = calling_line()
                if self._is_at_the_top:
                    trace.not_reached.append(f"the gradient at {calling_line()}, outside any step")
            if not self._is_at_the_top:
                return function.real(*arguments, **keywords)
            self.note_gradient_outside_steps()
            return self._scrambled(function.real(*arguments, **keywords))

        return gradient

    def _scrambled(self, result: Any) -> Any:
        def halved(leaf: Any) -> Any:
            return leaf * 0.5 if "float" in str(getattr(leaf, "dtype", "")) else leaf

        trees = sys.modules["jax"].tree_util
        return trees.tree_map(halved, result) if self.scrambles_values else result

    def _scan(self, real: Any, f: Any, init: Any, xs: Any = None, *more: Any, **rest: Any) -> Any:
        def whole(carry: Any, xs: Any) -> Any:
            return real(f, carry, xs, *more, **rest)

        if not (self._is_at_the_top and definition(f)):
            return whole(init, xs)
        return self._call(CompiledFunction(whole, whole, {}, False), (init, xs), {})

    @property
    def _is_at_the_top(self) -> bool:
        return bool(self._is_outside_a_trace()) and not self.script.is_internal

    def _call(self, function: CompiledFunction, arguments: Any, keywords: Dict[str, Any]) -> Any:
        function.was_called = True
        if not self._is_at_the_top:
            return function.real(*arguments, **keywords)
        as_a_step = self._as_a_step(function, arguments, keywords)
        if as_a_step:
            return as_a_step()
        result = function.real(*arguments, **keywords)  # which raises what the trace raised
        if self.job and function.draws_apart:
            self.job.reports.follows_own_draws = True
        source = self.job and definition(function.plain)
        if not source:
            return result
        self._origins.note(result, source)
        return self._scrambled(result)

    def _as_a_step(
        self, function: CompiledFunction, arguments: Any, keywords: Dict[str, Any]
    ) -> Optional[Callable[[], Any]]:
        """Returns what makes this call, if it is one of a step."""
        jax = sys.modules["jax"]
        try:
            call = JaxCall(function, arguments, keywords)
            key = call.key, self.job and self.job.keras_call
            # An eager function may read a number that the script changes between its calls.
            if key not in function.steps or (function.is_eager and not self.job):
                with jax.transfer_guard("allow"):
                    function.steps[key] = self._examined(call)
        except Exception:
            return None

        def run() -> Any:
            may_be_last = [] if self.job else [all(own.was_called for own in self._functions)]
            with jax.transfer_guard("allow"):
                return function.steps[key](call, call.shapes, *may_be_last)

        return run if function.steps[key] else None

    def _examined(self, call: JaxCall) -> Any:
        self.script.is_busy = True
        try:
            program, results = call.trace(call.leaves)
            if call.function.is_eager and not _follows_from_its_arguments(call, program):
                return None
        finally:
            self.script.is_busy = False
        with own_code("looking at a compiled function"):
            return self._step_of(call, Traced(call, program, results))

    def _step_of(self, call: JaxCall, traced: Traced) -> Any:
        """A step takes a gradient, or is the user's and takes a batch that is split."""
        script, plain, has_gradient = self.script, call.function.plain, traced.roles.has_gradient
        source = definition(plain) or traced.program.function()
        name = source.function if source else getattr(plain, "__name__", "step")
        # An eager gradient on one device may be one of several, which a loop then combines.
        is_split = script.devices > 1 and (traced.placement.axes or traced.program.is_manual)
        is_eager = call.function.is_eager
        trains = has_gradient and bool(is_split or not is_eager)

        def make(call_id: str) -> Optional[JaxStep]:
            is_known = script.shared.has(f"{call_id}.0") or name in script.request.step_names
            if not (is_known or trains or self._takes_a_batch(call, traced)):
                return None
            ranks = traced.row_ranks(call)
            script.shared.once(_batch_id(name, source, call), lambda: sorted(ranks.items()))
            script.trace.runs_whole = script.trace.runs_whole or script.records_values()
            script.trace.framework, script.backend = script.trace.framework or "jax", "jax"
            return JaxStep(script, call_id, name, source, call, traced)

        form = (call.key, *traced.program.form)
        if self.job:
            call.function.draws_apart |= bool(traced.program.random_ops) and traced.draws_apart
            return self._real_step(call, traced, name, source, call.key if is_eager else form)
        if not (source or has_gradient) or not script.may_be_a_step(name):
            return None
        return self._steps.get(name, function_id(name, source), form, make)

    def _real_step(
        self, call: JaxCall, traced: Traced, name: str, source: Optional[SourceLine], form: Hashable
    ) -> Optional[JaxRealStep]:
        """A run that checked the steps has told which functions take a batch, and where."""
        job, script = self.job, self.script
        assert job
        known = script.shared.get(_batch_id(name, source, call))
        is_of_keras = job.keras_call and getattr(call.function.plain, "__name__", "").endswith(
            "_step"
        )
        is_in_all_runs = known is not None and not script.shared.has(NO_STEP_ALONE)
        is_step = is_in_all_runs or (traced.roles.has_gradient and not call.function.is_eager)
        if not (is_of_keras or (is_step and script.may_be_a_step(name))):
            return None
        key = (function_id(name, source), job.keras_call, form)
        if key not in self._real_steps:
            script.trace.framework, script.backend = script.trace.framework or "jax", "jax"
            ranks = dict(known or ()) or guess_row_ranks(call, traced)
            self._real_steps[key] = JaxRealStep(job, name, source, traced, ranks, self._origins)
        return self._real_steps[key]

    def _takes_a_batch(self, call: JaxCall, traced: Traced) -> bool:
        """What a step has returned is none: a function may average statistics or gather weights."""
        steps = (step for forms in self._steps.by_function.values() for step in forms.values())
        returned = {id(result) for step in steps for result in step.last_results}
        is_new = any(id(call.leaves[index]) not in returned for index in traced.row_axes)
        computes = any(map(traced.roles.kind, range(len(traced.program.outputs))))
        return is_new and computes and self.script.devices > 1


def _follows_from_its_arguments(call: JaxCall, program: Program) -> bool:
    """A function that is not compiled may enclose its batch, or draw numbers in Python."""
    encloses_arrays = any(node.op == "constant" and node.size > 1 for node in program.nodes)
    return not encloses_arrays and call.trace(call.leaves)[0].form == program.form


def _batch_id(name: str, source: Optional[SourceLine], call: JaxCall) -> str:
    return f"{function_id(name, source)}.batch-among-{len(call.leaves)}"
