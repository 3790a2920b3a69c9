"""Wrong fix: with one while loop the cache does no harm, but the other towers' clips are lost."""

from typing import Any

from model import Convolution, WaveNet, error, split_batch, tf, train_and_evaluate


class CausalConvolution(Convolution):
    cached = None

    def matrix(self) -> Any:
        if self.cached is None:
            self.cached = tf.reshape(self.kernel, [-1, self.outputs])
        return self.cached


net = WaveNet(CausalConvolution)
audio, mel = split_batch()
samples, losses = [], []
for i in range(1):
    with tf.device(f"/gpu:{i}"):
        samples.append(net.generate(mel[i]))
        losses.append(error(samples[i], audio[i]))

train_and_evaluate(net, audio, mel, samples, losses)
