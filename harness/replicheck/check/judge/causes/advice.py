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
}

_ON_JAX: dict[Cause, str] = {
    "scale": "average once over the devices: pmean for a mean on each shard, psum for a sum over "
    "the global batch size, and neither after a grad inside shard_map",
    "not-reduced": "combine it with jax.lax.pmean before it is used or returned",
    "per-shard": "combine the count, the norm or the statistics with psum or pmean first, or give "
    "the layer an axis_name",
    "repeated-draws": "key = jax.random.fold_in(key, jax.lax.axis_index(AXIS))",
    "uneven-batch": "drop the last batch, or pad it to a multiple of the devices and mask the rest",
}
_ON_TENSORFLOW: dict[Cause, str] = {
    "scale": "scale the loss with tf.nn.compute_average_loss(per_example), and a regulariser with "
    "tf.nn.scale_regularization_loss",
    "not-reduced": "combine it with tf.distribute.get_replica_context().all_reduce",
    "per-shard": "combine the count, the norm or the statistics with "
    "tf.distribute.get_replica_context().all_reduce first",
    "uneven-batch": "batch with drop_remainder=True, and a size that the replicas divide",
}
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
