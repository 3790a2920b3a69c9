"""A sharded Flax loop that donates its state, and saves it in each of Orbax's ways."""
import os, tempfile, jax, numpy as np, optax, flax.linen as nn, orbax.checkpoint as ocp
from flax.training import checkpoints, train_state
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

mesh = Mesh(np.array(jax.devices()), ["data"])
model, rng = nn.Sequential([nn.Dense(6), nn.tanh, nn.Dense(2)]), np.random.default_rng()
params = model.init(jax.random.key(0), np.ones((1, 6)))["params"]
state = train_state.TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.01))
state = jax.device_put(state, NamedSharding(mesh, P()))

def train_step(state, x):
    def loss_of(params):
        return ((state.apply_fn({"params": params}, x) - jax.numpy.sin(x[:, :2])) ** 2).mean()
    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss

train_step = jax.jit(train_step, donate_argnums=0)
options = ocp.CheckpointManagerOptions(save_interval_steps=20, max_to_keep=1, step_prefix="step")
with ocp.CheckpointManager(os.path.abspath("managed"), options=options) as manager:
    for step in range(1, 41):
        batch = jax.device_put(rng.normal(size=(8, 6)).astype("float32"), NamedSharding(mesh, P("data")))
        state, loss = train_step(state, batch)
        manager.save(step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), about=ocp.args.JsonSave({"step": step})))
folder = tempfile.mkdtemp()
with ocp.StandardCheckpointer() as standard:
    standard.save(f"{folder}/params", state.params)
ocp.PyTreeCheckpointer().save(f"{folder}/tree", {"state": state, "epoch": 3})
checkpoints.save_checkpoint(f"{folder}/flax", state, 40)
