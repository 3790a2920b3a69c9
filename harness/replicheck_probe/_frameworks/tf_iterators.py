"""Keeps TensorFlow from crashing when an iterator of a distributed dataset is dropped.

A MultiDeviceIterator releases its dataset before it stops the thread that prefetches from it. If
no optimisation has rewritten the dataset, as with the arrays of Keras, that frees it. A batch that
is under way then ends in SIGSEGV, in `RootDataset::output_dtypes`. Under a strategy, Keras 3 drops
an iterator after its first batch at the start of `fit`.
"""

import weakref
from typing import Any, List

from replicheck_probe._frameworks.private.tensorflow import START_ITERATOR
from replicheck_probe._hooks.patching import patch


def keep_datasets_alive() -> None:
    """Has each iterator's dataset live until the iterator is gone and another one is made."""
    outlived: List[Any] = []

    def initialise(
        real: Any, dataset: Any, multi_device_iterator: Any, *others: Any, **keywords: Any
    ) -> Any:
        outlived.clear()
        if hasattr(dataset, "numpy"):  # a graph's tensor has no dataset to hold
            # The callback must not release it: it may run before the iterator has stopped.
            weakref.finalize(multi_device_iterator, outlived.append, dataset)
        return real(dataset, multi_device_iterator, *others, **keywords)

    patch(START_ITERATOR.module(), START_ITERATOR.name, initialise)
