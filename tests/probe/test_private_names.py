"""Each private name is in the releases that its range gives, as far as the stacks have them."""

import re
import threading

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.provision.prefix import use_prefix
from replicheck.provision.resolver import Resolver
from replicheck_probe._frameworks.private import jax, keras, tensorflow
from replicheck_probe._hooks.patching import PrivateName

pytestmark = [pytest.mark.stacks, pytest.mark.slow]


def names_of(module):
    values = (value if type(value) is tuple else [value] for value in vars(module).values())
    return {name for names in values for name in names if isinstance(name, PrivateName)}


ORBAX = {name for constant, name in vars(jax).items() if constant.startswith("ORBAX")}
OF_KERAS = names_of(keras) - names_of(tensorflow)


@pytest.mark.parametrize(
    ("reference", "package", "folder", "names"),
    [
        ("current", "tensorflow", "tensorflow/python", names_of(tensorflow)),
        ("current", "keras", "keras/src", OF_KERAS),
        ("current", "jax", "jax", names_of(jax) - ORBAX),
        ("current", "orbax-checkpoint", "orbax", ORBAX),
        ("jax0.4.28", "jax", "jax", names_of(jax) - ORBAX),
        ("tf2.5-jax0.2.25", "jax", "jax", names_of(jax) - ORBAX),
        ("tf2.5-jax0.2.25", "tensorflow", "tensorflow/python", names_of(tensorflow) | OF_KERAS),
        ("tf2.19-keras3.6", "keras", "keras/src", OF_KERAS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_release_has_its_names(reference, package, folder, names):
    (stack,) = Resolver(Catalog(None), "cpu", None).stacks(reference)
    with use_prefix(stack, threading.Event()) as prefix:
        (root,) = {path.resolve() for path in prefix.glob(f"lib/python3*/site-packages/{folder}")}
        texts = (path.read_text(errors="replace") for path in root.rglob("*.py"))
        words = {word for text in texts for word in re.findall(r"\w+", text)}
    due = [name for name in names if name.is_in(stack.packages[package])]
    assert due
    assert [name for name in due if name.name not in words] == []
