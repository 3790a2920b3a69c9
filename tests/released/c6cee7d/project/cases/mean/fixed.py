import jax
import numpy as np

import replicheck_probe as probe

shards = np.arange(8, dtype="float32").reshape(probe.device_count(), -1)
probe.record("mean", jax.pmap(lambda x: jax.lax.pmean(x.mean(), "i"), "i")(shards)[0])
