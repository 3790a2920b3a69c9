"""Makes TensorFlow draw the same random numbers for a row, whichever replica has that row.

Switching them off would not do: a generator that is fed zeros has no gradient. Under JAX, a step
draws for the global batch, and nothing needs to change.
"""

import functools
import sys
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Set

from replicheck_probe._check.tensorflow.replicas import MAX_RANDOM_OPS, Replicas
from replicheck_probe._check.tensorflow.traced_lines import traced_source
from replicheck_probe._check.trace import RandomOp, SourceLine
from replicheck_probe._frameworks.private.keras import BACKEND_RANDOM, PACKAGES
from replicheck_probe._frameworks.private.tensorflow import random_op
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import arguments_by_name, patch

# The ops of `tf.raw_ops` in which every random function ends, by what they draw.
_OPS = {
    "uniform": "RandomUniform StatelessRandomUniform StatelessRandomUniformV2",
    "integer": "RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2",
    "normal": "RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2",
    "truncated": "TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2",
    "shuffle": "RandomShuffle StatelessShuffle",
    "other": "Multinomial StatelessMultinomial RandomGamma StatelessRandomGammaV2 "
    "StatelessRandomGammaV3 RandomPoissonV2 StatelessRandomPoisson StatelessRandomBinomial",
}
_BELOW_TWO_SIGMA = 0.02275
_GOLDEN_RATIO = 0.6180339887498949
_EDGE = 2.0**-9  # keeps a uniform number below 1 in half precision too


class Site(NamedTuple):
    """A place in a step that draws."""

    layer: str
    is_keras: bool  # the op was called by Keras, and not by the script
    is_seeded: bool  # an op with no seed of its own repeats only if the global seed makes it
    source: Optional[SourceLine]


class RandomNumbers:
    def __init__(self, replicas: Replicas, adjusted: Set[str]) -> None:
        self._tf = sys.modules["tensorflow"]
        self._replicas = replicas
        self._adjusted = adjusted
        self._is_drawing = False
        self._sites: Dict[Any, Dict[int, Site]] = {}
        self._unmatched: Set[Any] = set()  # the functions with an op that cannot be matched
        for kind, names in _OPS.items():
            for op in filter(None, map(random_op, names.split())):
                patch(op.module(), op.name, functools.partial(self._draw, kind))
        if "keras" in sys.modules and BACKEND_RANDOM.is_in(sys.modules["keras"].__version__):
            patch(BACKEND_RANDOM.load(), "shuffle", functools.partial(self._draw, "shuffle"))

    def layout(self) -> str:
        """Returns a 1 for each op of the last step that drew by row, or `unmatched`."""
        if self._replicas.function in self._unmatched:
            return "unmatched"
        return "".join(str(int(kind > 0)) for kind in self._replicas.samples()[0][1]).rstrip("0")

    def repeating(self) -> List[RandomOp]:
        """Lists the layers that really drew the same for two replicas' rows, in the last step."""
        first, second, *_ = self._replicas.samples()
        found: Dict[str, RandomOp] = {}
        for number, site in self._sites.get(self._replicas.function, {}).items():
            is_by_row = number < MAX_RANDOM_OPS and first[1][number] == second[1][number] == 1
            is_same = is_by_row and first[0][number] == second[0][number]
            if is_same and (site.is_keras or site.is_seeded):
                found.setdefault(site.layer, RandomOp(site.layer, site.source, True, site.is_keras))
        return list(found.values())

    def _draw(self, kind: str, op: Any, *arguments: Any, **keywords: Any) -> Any:
        site = self._replicas.is_in_step and not self._is_drawing and _site()
        if not site:
            return op(*arguments, **keywords)
        self._is_drawing = True
        try:
            drawn = op(*arguments, **keywords)
            with own_code("matching random numbers"):
                given = arguments_by_name(op, arguments, keywords)
                return self._replace(op, kind, given, drawn, site)
        finally:
            self._is_drawing = False

    def _replace(self, op: Any, kind: str, given: Dict[str, Any], drawn: Any, site: Site) -> Any:
        tf = self._tf
        if kind == "shuffle":
            self._adjusted.add("shuffling inside a step: off, as each replica has other rows")
            return tf.convert_to_tensor(next(iter(given.values())))
        if kind == "other" or drawn.shape.rank is None:
            self._unmatched.add(self._replicas.function)
            return drawn
        self._adjusted.add("random numbers: a row gets the same ones on any replica")
        number = self._replicas.next_random_op()
        self._sites.setdefault(self._replicas.function, {})[number] = site
        shape = tf.cast(tf.convert_to_tensor(given["shape"]), tf.int32)
        uniform, layout = tf.random.stateless_uniform(shape[1:], [number, 1]), 0
        if drawn.shape.rank:
            rows, layout = self._replicas.row_numbers(shape[0])
            shift = tf.cast(tf.cast(rows, tf.float64) * _GOLDEN_RATIO % 1, tf.float32)
            uniform += tf.reshape(shift, [-1] + [1] * (drawn.shape.rank - 1))
            uniform -= tf.floor(uniform)
        real = op(**dict(given, shape=[64], name=None))
        sample = tf.reduce_sum(tf.cast(real, tf.float32) * tf.sqrt(tf.range(64.0)))
        self._replicas.note_sample(number, sample, layout)
        matched = _distributed_as(kind, uniform * (1 - 3 * _EDGE) + _EDGE, given)
        return tf.ensure_shape(tf.cast(matched, drawn.dtype), drawn.shape)


def watch_draws(on_draw: Callable[[], None]) -> None:
    """Calls back for each random op that is not an initializer's, and changes none of them."""

    def draw(op: Any, *arguments: Any, **keywords: Any) -> Any:
        if _site():
            on_draw()
        return op(*arguments, **keywords)

    for op in filter(None, map(random_op, " ".join(_OPS.values()).split())):
        patch(op.module(), op.name, draw)


def _distributed_as(kind: str, uniform: Any, given: Dict[str, Any]) -> Any:
    tf = sys.modules["tensorflow"]
    if kind == "normal":
        return tf.math.ndtri(uniform)
    if kind == "truncated":
        return tf.math.ndtri(_BELOW_TWO_SIGMA + uniform * (1 - 2 * _BELOW_TWO_SIGMA))
    if kind == "integer":
        low, high = (tf.cast(given[name], tf.float64) for name in ("minval", "maxval"))
        return tf.floor(low + tf.cast(uniform, tf.float64) * (high - low))
    return uniform


def _site() -> Optional[Site]:
    """Describes the caller of a random op. None for the initializer of a new weight."""
    frame: Any = sys._getframe(3)
    is_seeded = frame.f_locals.get("seed", "stateless") is not None
    layer, is_keras = None, None
    while frame:
        module = frame.f_globals.get("__name__", "")
        if "initializers" in module or "init_ops" in module:
            return None
        if is_keras is None and ("keras" in module or not module.startswith("tensorflow")):
            is_keras = module.startswith(PACKAGES)
        owner = frame.f_locals.get("self") if layer is None else None
        if hasattr(type(owner), "trainable_weights"):
            layer = getattr(owner, "name", None)
        frame = frame.f_back
    return Site(layer or "the step", bool(is_keras), is_seeded, traced_source())
