"""The private names of JAX and of Orbax."""

import functools
import sys
from typing import Any, Callable, List

from replicheck_probe._hooks.patching import Handler, PrivateName, patch

EXECUTE = PrivateName("jax._src.interpreters.pxla", "ExecuteReplicated", "0.4.4")
OLDER_EXECUTE = PrivateName("jax.interpreters.pxla", "ExecuteReplicated", "0.3.1", "0.4.4")
OLDEST_EXECUTE = PrivateName("jax.interpreters.pxla", "execute_replicated", "0.2.25", "0.3.1")
STARTED_BACKENDS = PrivateName("jax._src.xla_bridge", "_backends", "0.4.5")
IS_OUTSIDE_A_TRACE = PrivateName("jax._src.core", "trace_state_clean", "0.4.2")
EQUATION = PrivateName("jax._src.core", "JaxprEqn", "0.4.2")
ENTERED_MESH = PrivateName("jax._src.mesh", "thread_resources", "0.4.7")
SET_MESH = PrivateName("jax._src.mesh", "get_concrete_mesh", "0.4.36")
IS_COMMITTED = PrivateName("Array", "_committed", "0.3.25", "0.4.35")  # then it became public

ORBAX_HANDLER = PrivateName("Checkpointer", "_handler", "0.4.8")
ORBAX_WRAPPED_HANDLER = PrivateName("LegacyCheckpointHandlerWrapper", "_handler", "0.5")
ORBAX_SINGLE_ITEM = PrivateName("CheckpointManager", "_single_item", "0.4.8", "0.8")
ORBAX_DEFAULT_ITEM = PrivateName("CheckpointManager", "_default_item", "0.8")


def has(name: PrivateName) -> bool:
    """Whether the imported JAX is one of the releases that have this name."""
    return name.is_in(sys.modules["jax"].__version__)


def patch_execution(handler: Handler) -> None:
    """Patches the function that the first call of each compiled function goes through."""
    if has(OLDEST_EXECUTE):
        patch(OLDEST_EXECUTE.module(), OLDEST_EXECUTE.name, handler)
    else:
        patch((EXECUTE if has(EXECUTE) else OLDER_EXECUTE).load(), "__call__", handler)


def watch_equations(on_equation: Callable[[Any], None]) -> None:
    """Passes on each operation that JAX traces. In old releases it is a named tuple."""

    def init(real: Any, equation: Any, *arguments: Any, **keywords: Any) -> None:
        if not isinstance(equation, tuple):
            real(equation, *arguments, **keywords)
        on_equation(equation)

    patch(EQUATION.load(), "__init__", init)


def is_committed(array: Any) -> bool:
    """Whether the script has put this JAX array on devices of its choice."""
    return bool(IS_COMMITTED.of(array) if has(IS_COMMITTED) else array.committed)


def meshes_in_force() -> List[Callable[[], Any]]:
    """Returns a way back into the mesh of `with mesh`, and into that of `set_mesh`."""
    jax, entered = sys.modules["jax"], ENTERED_MESH.load().env.physical_mesh
    found: List[Callable[[], Any]] = [] if entered.empty else [lambda: entered]
    mesh = SET_MESH.load()() if has(SET_MESH) else None
    if not getattr(mesh, "empty", True):
        enter = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
        found.append(functools.partial(enter, mesh))
    return found


def saves_one_item(manager: Any) -> bool:
    """Whether an Orbax manager takes one tree, and not a dict of named items."""
    if ORBAX_SINGLE_ITEM.is_in(sys.modules["orbax.checkpoint"].__version__):
        return ORBAX_SINGLE_ITEM.of(manager) is not False
    flag = ORBAX_DEFAULT_ITEM.of(manager)  # later releases wrap it in a thread-safe holder
    return bool(flag.get()) if hasattr(flag, "get") else flag is not False
