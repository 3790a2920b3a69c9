"""The wrapped model is saved, and none of its layers has a name that the network knows."""

from model import CHECKPOINT, deploy, network, parallel, train

template = network()
wrapped = parallel(template)
train(wrapped)
wrapped.save_weights(CHECKPOINT)
deploy()
