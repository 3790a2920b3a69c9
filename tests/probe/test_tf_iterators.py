"""A cell survives TensorFlow's race between a dropped iterator and its prefetching."""

import pytest

pytestmark = pytest.mark.stacks

GUARD = 'format = 1\ntitle = "t"\nkind = "guard"\nframework = "tf2"\nstacks = ["current"]'
DROPS_ITERATORS = """
import time
import weakref
import tensorflow as tf
from tensorflow.python.ops import gen_dataset_ops
import replicheck_probe as probe

datasets, real = [], gen_dataset_ops.multi_device_iterator_init

def watched(dataset, *others, **keywords):
    datasets.append(weakref.ref(dataset))
    return real(dataset, *others, **keywords)

gen_dataset_ops.multi_device_iterator_init = watched

def slow(batch):
    time.sleep(0.05)
    return batch

options = tf.data.Options()
options.experimental_optimization.apply_default_optimizations = False
options.autotune.enabled = False
data = tf.data.Dataset.range(100).batch(2, drop_remainder=True)
data = data.map(lambda batch: tf.ensure_shape(tf.numpy_function(slow, [batch], tf.int64), [2]))
strategy = tf.distribute.MirroredStrategy(probe.devices())
data = strategy.experimental_distribute_dataset(data.with_options(options))
for _ in range(4):
    batch = next(iter(data))
assert [dataset() for dataset in datasets[:-1]] == [None] * 3, "the datasets pile up"
total = tf.function(lambda batch: strategy.run(tf.reduce_sum, (batch,)))(batch)
probe.record("total", strategy.reduce("SUM", total, axis=None))
"""


def test_an_iterator_may_be_dropped_while_a_batch_is_under_way(project):
    project.case("sample", GUARD, fixed=DROPS_ITERATORS)
    result = project.run("--devices", "2", "--stack", "current")
    assert result.code == 0, result.stdout
