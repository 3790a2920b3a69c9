"""The programs of the `jax` suite: the first pass, and random combinations."""

import random
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from replicheck.model.frameworks import Framework
from replicheck.sweep.jax_program import TWO_PROCESSES, JaxProgram
from replicheck.sweep.jax_source import ONE_AXIS, TWO_AXES, is_float
from replicheck.sweep.program import ListedCall
from replicheck.sweep.suite import Suite, with_another_option

_MAPPING = ("vmap", "scan", "shard_map")
_DTYPES = ("bfloat16", "float16", "float64", "int32", "int8", "uint8", "complex64")
_SAMPLED = 80  # about so many operations also run on two processes
_SUM = ListedCall(name="jax.numpy.sum", role="operation", template="jnp.sum(x, 0)", inputs=("RC",))


class JaxSuite(Suite):
    lister = "list_jax"
    default_devices = 4  # the fewest that make a mesh of two axes
    batch_size = 100
    # JAX documents that an axis must divide evenly, and that explicit sharding refuses an
    # operation whose result it would have to guess.
    refusals = re.compile(
        r"^(ShardingTypeError|NotImplementedError|DuplicateSpecError)\b"
        r"|should be divisible by|evenly divisible|does not evenly divide|`?out_sharding`?"
    )

    @classmethod
    def all_settings(cls, framework: Framework) -> Sequence[str]:
        return [TWO_PROCESSES]

    @property
    def not_compared(self) -> Sequence[str]:
        is_odd = TWO_PROCESSES in self.settings and self.devices % 2
        return [f"{TWO_PROCESSES}: they cannot share {self.devices} devices."] if is_odd else []

    def first_pass(self) -> Iterator[JaxProgram]:
        if TWO_PROCESSES in self.settings and not self.devices % 2:
            yield from self._on_two_processes()
        seen = set()
        for call in self.calls:
            is_first = call.name not in seen
            seen.add(call.name)
            plain = JaxProgram(self.devices, (call,))
            yield from _forward(plain)
            if _has_gradient(call):
                layout = "rows" if "recipe" in call.traits or "axis=0" in call.options else "grid"
                yield replace(plain, transforms=("grad",), layouts=(layout,))
            if is_first and plain.has_collective:
                yield replace(plain, transforms=("vmap",))
            elif is_first and call.primitives and "draws" not in call.traits:  # slow to compile
                yield replace(
                    plain, transforms=(_stable_choice(_MAPPING, call),), layouts=("grid",)
                )
                if "recipe" in call.traits:
                    yield replace(plain, dtype="float64")

    def _on_two_processes(self) -> Iterator[JaxProgram]:
        """Yields each collective, and a sample of the operations that move data between devices."""
        moving = list(
            {call.name: call for call in reversed(self.calls) if call.primitives}.values()
        )
        sample = moving[:: 1 + len(moving) // _SAMPLED]
        for call in [_SUM, *sample, *(call for call in moving if "collective" in call.traits)]:
            plain = JaxProgram(self.devices, (call,), has_two_processes=True)
            yield plain
            if _has_gradient(call):
                yield replace(plain, transforms=("grad",), layouts=("grid",))

    def combination(self, rng: random.Random) -> JaxProgram:
        calls = [self._choose(self.calls, rng)]
        if "outside-jit" in calls[0].traits:  # so it takes no transformation and no uneven shape
            layout = rng.choice([name for name in ONE_AXIS | TWO_AXES if name != "whole"])
            dtype = rng.choice(_DTYPES)
            return JaxProgram(self.devices, tuple(calls), layouts=(layout,), dtype=dtype)
        while len(calls) < 3 and rng.random() < 0.55:
            if fitting := [call for call in self.calls if _can_follow(call, calls)]:
                calls.append(self._choose(fitting, rng))
            else:
                break
        transforms = rng.sample((*_MAPPING, "checkpoint"), rng.choice((0, 0, 0, 1, 1, 2)))
        avoids_shard_map = "collective" in calls[0].traits or any(map(_is_of_a_library, calls))
        if avoids_shard_map and "shard_map" in transforms:
            transforms.remove("shard_map")
        dtype = rng.choice(_DTYPES) if rng.random() < 0.25 else "float32"
        if _depends_on_ties(calls[0]):
            dtype = "float32"
        if all(map(_has_gradient, calls)) and "int" not in dtype and rng.random() < 0.4:
            # Never inside shard_map, where the gradient of a whole input is documented to be a sum.
            transforms.append("grad")
        layouts = list(rng.choice((ONE_AXIS, ONE_AXIS | TWO_AXES, TWO_AXES)))
        first = rng.choice([layout for layout in layouts if layout != "whole"])
        program = JaxProgram(
            self.devices,
            tuple(calls),
            transforms=tuple(transforms),
            layouts=(first, *rng.choices(layouts, k=rng.randrange(3))),
            dtype=dtype,
        )
        if rng.random() < 0.1 and not program.has_collective:
            return replace(program, is_explicit=True)
        count = self.devices
        sides = (1, 2, 3, count, count + 1, 2 * count - 1, 2 * count, 3 * count, 4 * count + 2)
        return replace(
            program,
            result_layout=rng.choice(layouts) if rng.random() < 0.4 else None,
            sides=(rng.choice(sides), rng.choice(sides)) if rng.random() < 0.5 else None,
        )

    def _choose(self, calls: Sequence[ListedCall], rng: random.Random) -> ListedCall:
        """Picks a call. It prefers those that move data along an axis, which XLA must shard."""
        weights = [
            (3 if "recipe" in call.traits else 1) if call.primitives else 0.2 for call in calls
        ]
        (call,) = rng.choices(calls, weights)
        return with_another_option(call, self.calls, rng) if rng.random() < 0.3 else call


def _forward(plain: JaxProgram) -> Iterator[JaxProgram]:
    """Yields the program under each layout that can matter. They share a run on one device."""
    (call,) = plain.calls
    if plain.has_collective:
        yield plain
        return
    yield replace(plain, layouts=("grid",))
    if "outside-jit" in call.traits:
        yield replace(plain, layouts=("half",))
    if call.primitives and (not call.options or call.options[0].startswith(("ax", "dim"))):
        yield replace(plain, result_layout="rows")
    if call.primitives and not call.options and len(call.inputs) > 1:
        yield replace(plain, layouts=("half",), result_layout="other")


def _has_gradient(call: ListedCall) -> bool:
    is_plain_data = not call.inputs[0].endswith((":nan", ":ties"))
    return "float-result" in call.traits and is_plain_data and any(map(is_float, call.inputs))


def _is_of_a_library(call: ListedCall) -> bool:
    """In `shard_map`, Optax's gradients are summed and a key needs a cast, as JAX documents."""
    return bool(call.setup) or "draws" in call.traits


def _depends_on_ties(call: ListedCall) -> bool:
    """Whether the call has several right answers for tied or whole-number inputs."""
    return "approx_top_k" in call.primitives or "histogram" in call.name


def _can_follow(call: ListedCall, before: Sequence[ListedCall]) -> bool:
    """Whether the call can take the previous call's result. One that takes indices cannot."""
    is_in_shard_map = "collective" in before[0].traits
    if "collective" in call.traits or (
        is_in_shard_map and (call.primitives or _is_of_a_library(call))
    ):
        return False
    # One that unrolls takes a minute and gigabytes to compile, if it gets a flattened matrix.
    if _depends_on_ties(call) or {"outside-jit", "unrolls"} & set(call.traits):
        return False
    takes_any_numbers = all(form.partition(":")[2] in ("", "positive") for form in call.inputs)
    sides = call.inputs[0].partition(":")[0]
    if sides == "RR" and len(call.inputs) > 1:
        return False  # its other inputs fit a square, and `ormqr` reads past the end of any other
    return takes_any_numbers and sides.isalpha() and len(sides) == before[-1].result_rank


def _stable_choice(choices: Sequence[str], call: ListedCall) -> str:
    """Picks one of the choices by the call's name, so that every release gets the same."""
    return choices[zlib.crc32(call.name.encode()) % len(choices)]
