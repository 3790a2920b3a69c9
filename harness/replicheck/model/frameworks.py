"""The table of frameworks. A new one is a row here, and an adapter and a driver in the probe."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Framework:
    """A value of `framework` in case.toml."""

    name: str
    # What its adapter imports: the back end first, and last the one whose bugs its cases are about.
    packages: tuple[str, ...]
    # The module in replicheck_probe/_frameworks/ that gives it devices and watches their use.
    adapter: str
    # Where `replicheck new` runs a case.
    default_stack: str = "current"
    # Whether `check` loads this adapter for a script that imports the back end. Of two, it takes
    # the first that suits the release.
    is_loaded_on_import: bool = False
    # The time of a small cell. The schedule uses only the order of these.
    typical_seconds: float = 1.0
    # The terms of `search` by which a query can name it.
    search_terms: tuple[str, ...] = ()

    @property
    def backend(self) -> str:
        """The package that computes. It is also the value of KERAS_BACKEND."""
        return self.packages[0]


_ROWS = (
    Framework(
        name="tf1",
        packages=("tensorflow",),
        adapter="tf1",
        is_loaded_on_import=True,
        typical_seconds=0.7,
        search_terms=("tensorflow", "keras", "multigpumodel"),
    ),
    Framework(
        name="tf2",
        packages=("tensorflow",),
        adapter="tf2",
        is_loaded_on_import=True,
        typical_seconds=1.0,
        search_terms=("tensorflow", "keras", "mirror"),
    ),
    Framework(
        name="keras-tensorflow",
        packages=("tensorflow", "keras"),
        adapter="tf2",
        typical_seconds=2.0,
        search_terms=("tensorflow", "keras", "mirror"),
    ),
    Framework(
        name="keras-jax",
        packages=("jax", "keras"),
        adapter="jax",
        typical_seconds=1.5,
        search_terms=("jax", "keras"),
    ),
    Framework(
        name="jax",
        packages=("jax",),
        adapter="jax",
        default_stack="jax",
        is_loaded_on_import=True,
        typical_seconds=0.4,
        search_terms=("jax", "pmap", "shardmap"),
    ),
)

FRAMEWORKS = {framework.name: framework for framework in _ROWS}
FRAMEWORK_PACKAGES = tuple(dict.fromkeys(name for row in _ROWS for name in row.packages))
