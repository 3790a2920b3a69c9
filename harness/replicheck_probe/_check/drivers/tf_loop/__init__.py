"""The driver for a TensorFlow loop: each function that the script gives to `strategy.run`.

A `tf.function` around that call is run as plain Python, so that each step has real arguments even
where the function loops over a dataset. The step itself is then traced, as it would have been.

A script may use no strategy on one device. A `tf.function` is then a step if it has the name of
one that several devices ran.
"""

import contextlib
import sys
import weakref
from typing import Any, Dict, Hashable, Iterator, List, Optional, Tuple

from replicheck_probe._check.drivers.driver import Driver
from replicheck_probe._check.drivers.tf_loop.call import StrategyCall
from replicheck_probe._check.drivers.tf_loop.objects import ScriptObjects
from replicheck_probe._check.drivers.tf_loop.real_step import TensorFlowRealStep
from replicheck_probe._check.drivers.tf_loop.step import TensorFlowStep
from replicheck_probe._check.engine.loop import StepsByForm, function_id
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.keras.variables import name_of
from replicheck_probe._check.script.adapter import ScriptAdapter
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_source, definition
from replicheck_probe._check.tensorflow.random_numbers import watch_draws
from replicheck_probe._check.trace import TRAIN_STEP, CheckedCall, SourceLine
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch, release
from replicheck_probe._runner.shared_imports import FRAMEWORKS

_OLDEST = "2.2"  # the first with `strategy.run`
_MIRRORED = "mirrored-variables"  # in the shared store: their names at the first step


class _HoldsAStep(BaseException):
    """Ends the trace of a `tf.function`. AutoGraph would reword an `Exception`."""


class TensorFlowLoop(Driver):
    modules = ("tensorflow",)

    def __init__(self, script: ScriptRun, adapter: ScriptAdapter, job: Optional[JobRun]) -> None:
        super().__init__(script, adapter, job)
        self._real_steps: Dict[Hashable, TensorFlowRealStep] = {}
        self._objects = ScriptObjects()
        self._steps: StepsByForm[TensorFlowStep] = StepsByForm(script)
        self._holders: Any = weakref.WeakSet()  # the Python functions that call a step
        self._around: List[Any] = []  # those that are running
        self._uncalled: Any = weakref.WeakSet()
        self._with_xla: Any = weakref.WeakSet()  # on virtual devices, but for the frameworks'
        self._is_tracing = False
        self._unwatched: Optional[CheckedCall] = None
        self._last: Optional[TensorFlowStep] = None

    def install(self, module: Any) -> None:
        if self.adapter.has_only_sessions or self.is_bare:
            return
        if release(module.__version__) < release(_OLDEST):
            self.script.trace.too_old = (
                f"TensorFlow {_OLDEST} or later, and this is {module.__version__}"
            )
            return
        self._objects.watch_variables()
        mirrored = self.script.shared.get(_MIRRORED)
        if self.script.devices == 1 and mirrored is not None:
            self._objects.watch_plain_variables(
                lambda v: v.trainable or self.script.is_internal or name_of(v) in mirrored
            )
        if self.job:
            watch_draws(lambda: setattr(self._objects, "has_drawn", True))
            for name in ("experimental_distribute_dataset", "distribute_datasets_from_function"):
                patch(module.distribute.Strategy, name, self._distribute)
        function_class = type(module.function(lambda: None))
        patch(module.distribute.Strategy, "run", self._run)
        patch(module.distribute.Strategy, "reduce", self._reduce)
        patch(module.distribute.ReplicaContext, "merge_call", self._merge_call)
        patch(module.GradientTape, "gradient", self._gradient)
        patch(function_class, "__init__", self._make_function)
        patch(function_class, "__call__", self._call_function)

    def uncalled(self) -> List[str]:
        sources = (definition(function.python_function) for function in self._uncalled)
        return [f"{source.function}()" for source in sources if source]

    def _gradient(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        self._objects.has_gradient = True
        tf, gradients = sys.modules["tensorflow"], real(*arguments, **keywords)
        if tf.executing_eagerly():
            self.note_gradient_outside_steps()
        if self.scrambles_values:
            return tf.nest.map_structure(lambda g: g if g is None else 0.5 * g, gradients)
        return gradients

    def _merge_call(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        """Many calls of `all_reduce` take minutes to trace on several replicas. That is no hang."""
        if not sys.modules["tensorflow"].executing_eagerly():
            self.script.milestones.go_on()
        return real(*arguments, **keywords)

    def _distribute(self, real: Any, strategy: Any, *arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values())[0]
        source = definition(given) if callable(given) else calling_source()
        self._objects.dataset_source = self._objects.dataset_source or source
        return real(strategy, *arguments, **keywords)

    def _make_function(self, real: Any, function: Any, *arguments: Any, **keywords: Any) -> None:
        real(function, *arguments, **keywords)
        if definition(function.python_function):
            self._uncalled.update([] if self.script.is_internal else [function])
        has_xla = keywords.get("jit_compile") or keywords.get("experimental_compile")
        if has_xla and self.script.cell.request["device_kind"] == "cpu":
            package = str(getattr(function.python_function, "__module__", "")).partition(".")[0]
            self._with_xla.update([] if package in FRAMEWORKS else [function])

    def _note_called(self, function: Any) -> None:
        """A method has one `tf.function` in its class, and another in each instance."""
        if function in self._uncalled:
            source = definition(function.python_function)
            self._uncalled -= {f for f in self._uncalled if definition(f.python_function) == source}

    def _without_xla(self, function: Any) -> Any:
        """TensorFlow compiles a replica's update only on GPUs, and raises on virtual devices."""
        if function not in self._with_xla:
            return function
        self._note_called(function)
        self.script.trace.adjusted.add("jit_compile inside a step: off, as it needs real GPUs")
        autograph = sys.modules["tensorflow"].__internal__.autograph
        return autograph.tf_convert(function.python_function, autograph.control_status_ctx())

    def _call_function(self, real: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        self._note_called(function)
        tf = sys.modules["tensorflow"]
        is_in_step = function in self._with_xla and tf.distribute.has_strategy()
        if is_in_step and not tf.distribute.in_cross_replica_context():
            return self._without_xla(function)(*arguments, **keywords)
        if self.script.is_internal or not tf.executing_eagerly():
            return real(function, *arguments, **keywords)
        if self._stands_for_a_step(function):
            default, plain = tf.distribute.get_strategy(), function.python_function
            return self._as_a_step(
                StrategyCall(default, plain, arguments, keywords, None, function)
            )
        if function not in self._holders:
            self._is_tracing = True
            try:
                with self._ending_if_unwatched():
                    return real(function, *arguments, **keywords)
            except _HoldsAStep:
                self._holders.add(function)
            finally:
                self._is_tracing = False
        self.script.trace.adjusted.add(
            "a tf.function that calls strategy.run: only the step is traced"
        )
        self._around.append(function)
        try:  # a method's trace has left AutoGraph around it, which would hide the user's lines
            plain = tf.autograph.experimental.do_not_convert(function.python_function)
            return plain(*arguments, **keywords)
        finally:
            self._around.pop()

    def _run(
        self,
        real: Any,
        strategy: Any,
        fn: Any,
        args: Any = (),
        kwargs: Any = None,
        options: Any = None,
    ) -> Any:
        tf, fn = sys.modules["tensorflow"], self._without_xla(fn)
        if not (self.script.is_internal or self._leaves_script_alone()):
            if tf.executing_eagerly():
                around = self._around[-1] if self._around else None
                return self._as_a_step(StrategyCall(strategy, fn, args, kwargs, options, around))
            if self._is_tracing and not self._is_left_in_its_function(fn):
                raise _HoldsAStep
        return real(strategy, fn, args, kwargs, options)

    def _stands_for_a_step(self, function: Any) -> bool:
        script, source = self.script, definition(function.python_function)
        if script.devices > 1 or script.trace.has_strategy or self._leaves_script_alone():
            return False
        return bool(source and script.shared.has(_known_as(source.function)))

    def _as_a_step(self, call: StrategyCall) -> Any:
        if self.job:
            return self._real_step(call)(call, call.shapes)
        with own_code("looking at a step"):
            step = self._step_of(call)
        if not step:
            return call.unchecked(self.script)
        self._last = step
        return step(call, call.shapes, not self._uncalled)

    def _is_left_in_its_function(self, function: Any) -> bool:
        """Whether the control `unwatched` leaves a step that failed at once in its `tf.function`.

        If it works there, then it was running that function as Python which broke it.
        """
        script, (name, _), key = self.script, _identified(function), _id_of(function)
        has_failed_later = script.shared.has(f"{key}-0.1")
        if script.has_hooks_in_steps or has_failed_later or key in self._steps.by_function:
            return False
        if not self._unwatched:
            self._unwatched = script.add_call(f"{key}-0", TRAIN_STEP)
            self._unwatched.function, self._unwatched.has_ended = name, True
            script.early_end.enter()
            script.early_end.leave(name)  # it ends a function that loops for long
        return True

    @contextlib.contextmanager
    def _ending_if_unwatched(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self._unwatched:
                self._unwatched.has_ended = False
            raise
        if self._unwatched:
            self.script.cell.end("returned")

    def _reduce(
        self, real: Any, strategy: Any, reduce_op: Any, value: Any, *more: Any, **rest: Any
    ) -> Any:
        if self.script.is_internal:
            return real(strategy, reduce_op, value, *more, **rest)
        if self._last:
            self._last.note_reduction(str(getattr(reduce_op, "name", reduce_op)).upper(), value)
        self.script.is_busy = True  # along an axis, it calls `strategy.run` itself
        try:
            return real(strategy, reduce_op, value, *more, **rest)
        finally:
            self.script.is_busy = False

    def _leaves_script_alone(self) -> bool:
        """A script that records its values must compute them from its own batches and weights."""
        return not self.job and self.script.must_run_whole

    def _real_step(self, call: StrategyCall) -> TensorFlowRealStep:
        script, job, (name, source) = self.script, self.job, _identified(call.function)
        assert job
        key = (_id_of(call.function), job.keras_call, call.form, *map(id, self._around[-1:]))
        if key not in self._real_steps:
            script.trace.framework, script.backend = script.trace.framework or "tf2", "tensorflow"
            with own_code("looking at a step"):
                self._real_steps[key] = TensorFlowRealStep(job, name, source, self._objects)
        return self._real_steps[key]

    def _step_of(self, call: StrategyCall) -> Optional[TensorFlowStep]:
        script, (name, source) = self.script, _identified(call.function)
        key = _id_of(call.function)
        if script.devices == 1 and not script.trace.has_strategy:
            key = script.shared.get(_known_as(name)) or key

        def make(call_id: str) -> TensorFlowStep:
            if call.strategy.num_replicas_in_sync > 1:
                script.shared.once(_known_as(name), lambda: key)
                script.shared.once(_MIRRORED, self._objects.names)
            script.trace.framework, script.backend = script.trace.framework or "tf2", "tensorflow"
            self._objects.collect(call.strategy)
            step = TensorFlowStep(script, call_id, name, source, self._objects)
            step.is_written_apart = key != _id_of(call.function)
            return step

        is_allowed = script.may_be_a_step(name, *(getattr(f, "__name__", "") for f in self._around))
        return self._steps.get(name, key, call.form, make) if is_allowed else None


def _identified(function: Any) -> Tuple[str, Optional[SourceLine]]:
    source = definition(function)
    return source.function if source else getattr(function, "__name__", "step"), source


def _id_of(function: Any) -> str:
    """A library may give one name to its steps for training and for evaluation."""
    name, source = _identified(function)
    line = getattr(getattr(function, "__code__", None), "co_firstlineno", 0)
    return function_id(name if source else f"{name}_{line}", source)


def _known_as(name: str) -> str:
    """The entry of the shared store with the id that several devices gave to a step."""
    return f"step-named-{function_id(name, None)}"
