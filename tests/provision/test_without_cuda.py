"""A lock with CUDA extras, on virtual devices. The real GPU locks stand for a project's."""

from dataclasses import replace

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.provision.resolver import Resolver
from replicheck.provision.without_cuda import without_cuda


@pytest.mark.parametrize("name", ["current", "jax", "jax0.4.28", "tf2.19-keras3.10"])
def test_the_cuda_libraries_are_left_out(name):
    whole = Catalog().stack(name, "gpu")
    small = without_cuda(whole)
    assert (whole.lock.has_cuda, small.lock.has_cuda) == (True, False)
    assert not [package for package in small.packages if "cuda" in package]
    assert small.lock.download_size < whole.lock.download_size / 3
    assert without_cuda(small) == small


def test_they_stay_for_a_package_that_is_linked_against_them():
    whole = Catalog().stack("jax", "gpu")
    pypi = (*whole.lock.pypi, whole.lock.pypi[0].model_copy(update={"name": "torch"}))
    with_torch = replace(whole, lock=whole.lock.model_copy(update={"pypi": pypi}))
    assert without_cuda(with_torch) == with_torch


@pytest.mark.stacks
@pytest.mark.slow
def test_a_requirements_file_has_them_only_for_gpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "requirements.txt").write_text("jax[cuda12]==0.8.0\n")
    references = ("requirements.txt", "requirements.txt+jax==0.8.1")
    for kind in ("cpu", "gpu"):
        stacks = Resolver(Catalog(), kind).stacks(*references)
        assert [stack.lock.has_cuda for stack in stacks] == [kind == "gpu"] * 2
