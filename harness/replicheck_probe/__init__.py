"""What a case's script imports. Runs inside a stack: Python 3.6+, the standard library and NumPy.

The functions here are public; the modules beside this one are not.
"""

from typing import Any, List, NamedTuple

from replicheck_probe._runner import state

__all__ = ["cluster", "device_count", "devices", "record"]


class _Cluster(NamedTuple):
    rank: int
    coordinator: str
    workers: List[str]


def cluster() -> _Cluster:
    """Returns this process's rank, and free loopback addresses for the coordinator and ranks.

    rank, coordinator, workers = replicheck_probe.cluster()
    jax.distributed.initialize(coordinator, len(workers), rank)
    """
    if state.cell is None or "rank" not in state.cell.request:
        raise RuntimeError(
            "replicheck_probe.cluster() works only in a case that sets `processes` in case.toml"
        )
    request = state.cell.request
    return _Cluster(request["rank"], request["coordinator"], list(request["workers"]))


def device_count() -> int:
    """How many devices this cell has, in all of its processes. Outside the harness, 1.

    shards = batch.reshape(replicheck_probe.device_count(), -1, features)
    """
    return state.cell.device_count if state.cell else 1


def devices() -> List[Any]:
    """This process's devices as the framework takes them: TensorFlow names, JAX objects.

    strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
    """
    if state.cell is None or state.cell.adapter is None:
        raise RuntimeError(
            "replicheck_probe.devices() works only in a variant that replicheck runs"
        )
    return state.cell.adapter.devices()


def record(name: str, value: Any) -> None:
    """Keeps a copy of a number or an array, to compare with the reference's value of that name.

    A dict is recorded item by item, as `name/key`, and so is a list of arrays whose shapes differ,
    as `name/0`. A dataclass and any JAX tree are recorded by the paths of their arrays.
    Outside the harness this does nothing.

        replicheck_probe.record(f"step{step}", {"loss": loss, "gradient": gradients})
    """
    if state.cell:
        state.cell.record(name, value)
