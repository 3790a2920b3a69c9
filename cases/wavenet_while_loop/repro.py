"""The reshaped kernel is cached inside tower 0's while loop, and tower 1's loop uses it."""

from typing import Any

from model import Convolution, WaveNet, error, split_batch, tf, train_and_evaluate

import replicheck_probe


class CausalConvolution(Convolution):
    cached = None

    def matrix(self) -> Any:
        if self.cached is None:
            self.cached = tf.reshape(self.kernel, [-1, self.outputs])
        return self.cached


net = WaveNet(CausalConvolution)
audio, mel = split_batch()
samples, losses = [], []
for i in range(replicheck_probe.device_count()):
    with tf.device(f"/gpu:{i}"):
        samples.append(net.generate(mel[i]))
        losses.append(error(samples[i], audio[i]))

train_and_evaluate(net, audio, mel, samples, losses)
