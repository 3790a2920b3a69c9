"""The table of suites. Each has the name of its framework."""

from replicheck.sweep.jax_suite import JaxSuite
from replicheck.sweep.keras_suite import KerasSuite
from replicheck.sweep.suite import Suite

SUITES: dict[str, type[Suite]] = {
    "jax": JaxSuite,
    "keras-tensorflow": KerasSuite,
    "keras-jax": KerasSuite,
}
