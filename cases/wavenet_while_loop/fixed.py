"""Each tower's while loop reshapes the kernel for itself."""

from typing import Any

from model import Convolution, WaveNet, error, split_batch, tf, train_and_evaluate

import replicheck_probe


class CausalConvolution(Convolution):
    def matrix(self) -> Any:
        return tf.reshape(self.kernel, [-1, self.outputs])


net = WaveNet(CausalConvolution)
audio, mel = split_batch()
samples, losses = [], []
for i in range(replicheck_probe.device_count()):
    with tf.device(f"/gpu:{i}"):
        samples.append(net.generate(mel[i]))
        losses.append(error(samples[i], audio[i]))

train_and_evaluate(net, audio, mel, samples, losses)
