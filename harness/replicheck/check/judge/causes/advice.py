"""A cause in words, and its usual fix."""

from replicheck.model.finding import Cause

MEANINGS: dict[Cause, str] = {
    "scale": "right but for a factor, in the whole or in one term",
    "not-reduced": "the replicas' results are never combined",
    "per-shard": "something is computed on each shard that should be on the global batch",
    "repeated-draws": "the replicas draw the same random numbers",
    "uneven-batch": "it happens on a batch that the replicas do not share equally",
    "raises": "it fails only when it is distributed",
    "hangs": "it stops making progress only when it is distributed",
    "unknown": "none was established",
    "initialization": "the first weights depend on the devices",
    "same-rows": "the devices are given the same rows of the data",
    "not-split": "the batch is not split, so each replica has all of it",
    "mispaired-rows": "the arrays of a batch are split in different ways",
    "dropped-rows": "some rows of the data never reach a step",
    "extra-rows": "rows that only fill up a batch, or that are repeated, are scored",
    "schedule": "a number of steps is computed from the devices in the wrong way",
    "reporting": "the steps agree, and the code that sums up their results does not",
    "first-device": "the line shows one device's own value",
    "checkpoint": "what is saved depends on the number of devices",
    "data-position": "the position in the data is saved in a unit that depends on the devices",
    "uneven-stop": "each process decides for itself when to stop",
    "shared-file": "several processes write one file",
}

_ON_BOTH: dict[Cause, str] = {
    "dropped-rows": "keep the last batch, pad it to a multiple of the devices, and mask the rest",
    "extra-rows": "give the added rows a weight of 0, and divide by the number of real rows",
    "mispaired-rows": "split every array of the batch with the same function",
    "schedule": "count steps in global batches: steps = examples // global_batch_size",
    "reporting": "add up a total and a count over all devices, each once, and divide last",
    "first-device": "average it over the devices before it is reported",
    "checkpoint": "save one copy of the state, with no device axis and no batches, and spread it "
    "over the devices after loading",
    "data-position": "save the number of examples seen, and skip that many before batching",
    "uneven-stop": "give all processes as many batches, and decide on a value that they have "
    "averaged",
    "shared-file": "write from the first process alone, or give each its own path",
}

_ON_JAX: dict[Cause, str] = {
    **_ON_BOTH,
    "initialization": "make the weights once, from one key that does not depend on the devices or "
    "the process; under jit with sharded outputs, set jax_threefry_partitionable",
    "same-rows": "give each device its own slice of the global batch, and each process its own "
    "shard of the data, by jax.process_index()",
    "scale": "average once over the devices: pmean for a mean on each shard, psum for a sum over "
    "the global batch size, and neither after a grad inside shard_map",
    "not-reduced": "combine it with jax.lax.pmean before it is used or returned",
    "per-shard": "combine the count, the norm or the statistics with psum or pmean first, or give "
    "the layer an axis_name",
    "repeated-draws": "key = jax.random.fold_in(key, jax.lax.axis_index(AXIS))",
    "uneven-batch": "drop the last batch, or pad it to a multiple of the devices and mask the rest",
}
_ON_TENSORFLOW: dict[Cause, str] = {
    **_ON_BOTH,
    "initialization": "make the weights once, from a seed that does not depend on the devices",
    "same-rows": "read from strategy.experimental_distribute_dataset(dataset); in a dataset "
    "function, call dataset.shard(context.num_input_pipelines, context.input_pipeline_id)",
    "not-split": "read from strategy.experimental_distribute_dataset(dataset)",
    "scale": "scale the loss with tf.nn.compute_average_loss(per_example), and a regulariser with "
    "tf.nn.scale_regularization_loss",
    "not-reduced": "combine it with tf.distribute.get_replica_context().all_reduce",
    "per-shard": "combine the count, the norm or the statistics with "
    "tf.distribute.get_replica_context().all_reduce first",
    "uneven-batch": "batch with drop_remainder=True, and a size that the replicas divide",
}
FOR_A_SPLIT_MODEL = "add the weight once, after the psum of the devices' parts, and not to each"
_FOR_LOGS = "add up a total and a count over the replicas, as a Keras metric does, and divide last"
_FOR_A_KERAS_LOSS = "have the loss return one value for each example, which Keras then averages"


def usual_fix(cause: Cause, kind: str, is_jax: bool, is_compiled_loss: bool) -> str | None:
    if is_jax:
        return _ON_JAX.get(cause)
    if cause == "scale" and is_compiled_loss:
        return _FOR_A_KERAS_LOSS
    if cause in ("scale", "per-shard") and kind in ("logs", "metrics"):
        return _FOR_LOGS
    return _ON_TENSORFLOW.get(cause)
