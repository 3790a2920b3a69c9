"""A few batches of a script's data, in the form in which the script gave them to Keras."""

import sys
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from replicheck_probe._check.engine.experiments import Batch
from replicheck_probe._check.script.shared_store import SharedStore
from replicheck_probe._check.tensorflow import nests

ARRAYS, DATASET, SEQUENCE, ONE_BATCH = "arrays", "dataset", "sequence", "one batch"


class Data(NamedTuple):
    """The batches to run. Only the last may be one that ends an epoch."""

    form: str
    # For ARRAYS and ONE_BATCH, one (x, y, sample_weight) that has the rows of all batches.
    content: List[Any]
    sizes: List[int]
    total_rows: Optional[int] = None  # of all the script's data
    # What became of the epoch's last batch: "run", "made" from the known length, or "not reached".
    last_batch: str = "run"
    # For a DATASET, the shape that it declares for each array.
    shapes: Optional[List[Any]] = None

    def encode(self, shared: SharedStore) -> Dict[str, Any]:
        return dict(self._asdict(), content=[nests.encode(c, shared) for c in self.content])

    @classmethod
    def decode(cls, encoded: Dict[str, Any], shared: SharedStore) -> "Data":
        content = [nests.decode(item, shared) for item in encoded["content"]]
        return cls(**encoded)._replace(content=content)

    def only(self, steps: Sequence[int]) -> "Data":
        """Returns these batches alone."""
        sizes = [self.sizes[step] for step in steps]
        if self.form in (DATASET, SEQUENCE):
            return self._replace(content=[self.content[step] for step in steps], sizes=sizes)
        rows = [sum(self.sizes[:step]) + np.arange(self.sizes[step]) for step in steps]
        return self._replace(
            content=[nests.take(self.content[0], np.concatenate(rows))], sizes=sizes
        )

    def of(self, batches: List[Batch]) -> "Data":
        """Returns these batches. One that is made of chosen rows is always of the first."""
        rows = batches[0].rows
        if rows is None:
            is_all = len(batches) == len(self.sizes)
            return self if is_all else self.only([batch.number for batch in batches])
        # A step may read a batch size that the dataset declares.
        shapes = self.shapes and [s and [s[0] and len(rows), *s[1:]] for s in self.shapes]
        content = [nests.take(self.content[0], rows)]
        return self._replace(content=content, sizes=[len(rows)], shapes=shapes)

    def arguments(self, keras: Any) -> Dict[str, Any]:
        """Returns the arguments of a Keras method that make it run these batches."""
        if self.form == DATASET:
            return {"x": self._dataset()}
        if self.form == SEQUENCE:
            return {"x": _sequence(keras, self.content)}
        given = dict(zip(("x", "y", "sample_weight"), self.content[0]))
        if self.form == ARRAYS:
            given["batch_size"] = self.sizes[0]
        return {name: value for name, value in given.items() if value is not None}

    def _dataset(self) -> Any:
        tf = sys.modules["tensorflow"]
        shapes = iter(self.shapes or ())

        def spec_of(leaf: Any) -> Any:
            shape = next(shapes)
            if isinstance(leaf, tf.RaggedTensor):
                return tf.RaggedTensorSpec(
                    shape, leaf.dtype, leaf.ragged_rank, leaf.row_splits.dtype
                )
            if isinstance(leaf, tf.SparseTensor):
                return tf.SparseTensorSpec(shape, leaf.dtype)
            return tf.TensorSpec(shape, tf.as_dtype(leaf.dtype))

        spec = nests.map_leaves(spec_of, self.content[0])
        dataset = tf.data.Dataset.from_generator(lambda: iter(self.content), output_signature=spec)
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self.content)))


def _sequence(keras: Any, batches: List[Any]) -> Any:
    class Batches(keras.utils.Sequence):  # type: ignore[misc]
        def __len__(self) -> int:
            return len(batches)

        def __getitem__(self, index: int) -> Any:
            return batches[index]

    return Batches()
