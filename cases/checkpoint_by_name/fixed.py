"""The template is saved; it shares its weights with every replica."""

from model import CHECKPOINT, deploy, network, parallel, train

template = network()
wrapped = parallel(template)
train(wrapped)
template.save_weights(CHECKPOINT)
deploy()
