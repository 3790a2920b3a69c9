"""One call of `strategy.run`, with its tensors as a flat list."""

import contextlib
import functools
import sys
import types
from typing import Any, Dict, Hashable, List, Optional, Tuple

from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.tensorflow import nests
from replicheck_probe._frameworks.private.tensorflow import INITIALIZE_VARIABLES, UNLIFTABLE
from replicheck_probe._hooks.errors import Unsupported
from replicheck_probe._hooks.patching import patch

_traced: Dict[Any, Dict[Hashable, Any]] = {}


class StrategyCall:
    def __init__(
        self, strategy: Any, function: Any, args: Any, kwargs: Any, options: Any, around: Any
    ) -> None:
        """`around` is the `tf.function` in which the script made it, or None."""
        self.strategy = strategy
        self._options = options
        self._around = around
        args, kwargs = tuple(args), dict(kwargs or {})
        while isinstance(function, functools.partial):
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        self.function = function
        # A step that is defined inside the function around it may use that one's arguments.
        self._enclosed = [_content(cell) for cell in getattr(function, "__closure__", None) or ()]
        is_plain = isinstance(function, types.FunctionType)
        tensors = {n: v for n, v in enumerate(self._enclosed) if is_plain and _has_tensors(v)}
        self._nest = (args, kwargs, tensors)
        self._items = _tf().nest.flatten(self._nest)
        self.leaves = [item for item in self._items if _is_tensor(item)]

    @property
    def form(self) -> Hashable:
        """What the calls have in common that run the same code. A step counter may differ."""
        others = (item for item in self._items if not _is_tensor(item))
        functions = (item for item in self._enclosed if isinstance(item, types.FunctionType))
        named = (item for item in (*others, *functions) if type(item) not in (int, float))
        return (len(self.leaves), *map(_identity, named))

    @property
    def shapes(self) -> Hashable:
        return tuple(
            tuple(nests.row_count(part) for part in self.parts(leaf)) for leaf in self.leaves
        )

    def parts(self, value: Any) -> List[Any]:
        return list(self.strategy.experimental_local_results(value))

    def split(self, whole: Any) -> Any:
        """Gives each replica its rows, as `tf.distribute` does."""
        tf, rows = _tf(), nests.row_count(whole)
        whole = whole if _is_tensor(whole) else tf.convert_to_tensor(whole)
        share = -(-rows // self.strategy.num_replicas_in_sync)

        def part(context: Any) -> Any:
            first = min(rows, context.replica_id_in_sync_group * share)
            if isinstance(whole, tf.SparseTensor):
                start, size = [first] + [0] * (whole.shape.rank - 1), whole.dense_shape.numpy()
                return tf.sparse.slice(whole, start, [min(share, rows - first), *size[1:]])
            return whole[first : first + share]

        return self.strategy.experimental_distribute_values_from_function(part)

    def with_leaves(self, leaves: List[Any]) -> Any:
        return (self._run if self._around is None else self._as_function())(*leaves)

    def trace(self) -> bool:
        """Traces the step, which creates its variables. Returns False if it runs eagerly."""
        if self._around is not None:
            function = self._as_function()
            patch(function, INITIALIZE_VARIABLES.name, _initialize_with_copies)
            function.get_concrete_function(*self.leaves)
        return self._around is not None

    def _as_function(self) -> Any:
        others = (item for item in self._items if not _is_tensor(item))
        enclosed = (v for n, v in enumerate(self._enclosed) if n not in self._nest[2])
        key = (_identity(self.function), *map(_identity, (*others, *enclosed)), len(self.leaves))
        # Keras makes a new function when a model is compiled again, which traces its step anew.
        traced = _traced.setdefault(self._around, {})
        if key not in traced:
            traced[key] = _tf().function(self._run)
        return traced[key]

    def unchecked(self, script: ScriptRun) -> Any:
        """Makes a call that is not checked."""
        script.is_busy = True
        try:
            return self.with_leaves(self.leaves)
        finally:
            script.is_busy = False

    def _run(self, *leaves: Any) -> Any:
        tf = _tf()
        function, arguments = tf.autograph.experimental.do_not_convert(self._rebuilt)(leaves)
        return self.strategy.run(function, *arguments, self._options)

    def _rebuilt(self, leaves: Any) -> Tuple[Any, Any]:
        given = iter(leaves)
        items = [next(given) if _is_tensor(item) else item for item in self._items]
        args, kwargs, tensors = _tf().nest.pack_sequence_as(self._nest, items)
        function = self.function
        if tensors:
            cells = enumerate(function.__closure__)
            closure = tuple(_cell(tensors[n]) if n in tensors else cell for n, cell in cells)
            parts = (function.__code__, function.__globals__, None, function.__defaults__, closure)
            function = types.FunctionType(*parts)
        return function, (args, kwargs)


def _initialize_with_copies(real: Any, initializers: List[Tuple[Any, Any]]) -> None:
    """Gives the variables that a step makes their first values, before the step runs.

    A replica's copy takes its value from the variable before it. TensorFlow can work that out only
    inside a call, and would raise here.
    """
    with contextlib.suppress(UNLIFTABLE.load()):
        real(initializers)
        return
    for number, (variable, value) in enumerate(initializers):
        try:
            real([(variable, value)])
        except UNLIFTABLE.load():
            if not (number and "/replica_" in variable.name):
                raise Unsupported(f"its step makes {variable.name} from a batch") from None
            variable.assign(initializers[number - 1][0].read_value())


def _is_tensor(value: Any) -> bool:
    tf = _tf()
    kinds = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor, tf.distribute.DistributedValues)
    return isinstance(value, kinds) and not isinstance(value, tf.Variable)


def _has_tensors(value: Any) -> bool:
    is_nest = type(value) in (dict, list, tuple)
    return any(map(_is_tensor, _tf().nest.flatten(value))) if is_nest else _is_tensor(value)


def _identity(value: Any) -> Hashable:
    """Stands for a value in a key. A function that is defined anew in each call stays the same."""
    if isinstance(value, (bool, int, float, str, type(None))):
        return type(value).__name__, value
    if isinstance(value, types.MethodType):
        return value.__func__, id(value.__self__)
    return value.__code__ if isinstance(value, types.FunctionType) else id(value)


def _content(cell: Any) -> Optional[Any]:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _cell(value: Any) -> Any:
    return (lambda: value).__closure__[0]  # type: ignore[index]


def _tf() -> Any:
    return sys.modules["tensorflow"]
