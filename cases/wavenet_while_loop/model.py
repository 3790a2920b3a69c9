"""A small WaveNet: trained on whole clips, then run sample by sample in a tf.while_loop."""

from typing import Any, Dict, List, Tuple, Type

import numpy as np
import tensorflow

import replicheck_probe

tf = getattr(tensorflow.compat, "v1", tensorflow)

BATCH, SAMPLES, MELS, CHANNELS = 8, 12, 2, 4
DILATIONS = (2, 4)
STEPS = 3


class Convolution:
    """A causal convolution. A subclass says how `step` gets the kernel as a matrix."""

    def __init__(self, name: str, shape: List[int], dilation: int, random: Any) -> None:
        self.name, self.dilation = name, dilation
        self.width, self.inputs, self.outputs = shape
        self.reach = (self.width - 1) * dilation
        start = random.normal(0, 0.5, shape).astype(np.float32)
        self.kernel = tf.get_variable(name, initializer=start)

    def matrix(self) -> Any:
        """The kernel as [width * inputs, outputs]."""

    def whole(self, clip: Any) -> Any:
        padded = tf.pad(clip, [[0, 0], [self.reach, 0], [0, 0]])
        return tf.nn.convolution(padded, self.kernel, "VALID", dilation_rate=[self.dilation])

    def step(self, now: Any, queue: Any) -> Tuple[Any, Any]:
        """One output, from the newest input and a queue of those before it; and the next queue."""
        with tf.name_scope(self.name):
            matrix = self.matrix()
            window = tf.concat([queue, tf.expand_dims(now, 1)], 1)
            taps = tf.reshape(window[:, :: self.dilation], [-1, self.width * self.inputs])
            return tf.matmul(taps, matrix), window[:, 1:]


def gate(both: Any) -> Any:
    signal, opening = tf.split(both, 2, len(both.shape) - 1)
    return tf.tanh(signal) * tf.sigmoid(opening)


class WaveNet:
    def __init__(self, convolution: Type[Convolution]) -> None:
        random = np.random.RandomState(0)
        self.first = convolution("input_convolution", [2, 1 + MELS, CHANNELS], 1, random)
        self.dilated = [
            convolution(f"dilation_{d}", [2, CHANNELS, 2 * CHANNELS], d, random) for d in DILATIONS
        ]
        self.last = convolution("output_convolution", [2, CHANNELS, 1], 1, random)
        self.layers = [self.first, *self.dilated, self.last]

    def predict(self, audio: Any, mel: Any) -> Any:
        """Every sample at once, each from the true samples before it."""
        previous = tf.pad(audio[:, :-1], [[0, 0], [1, 0], [0, 0]])
        hidden = self.first.whole(tf.concat([previous, mel], 2))
        for layer in self.dilated:
            hidden += gate(layer.whole(hidden))
        return tf.tanh(self.last.whole(hidden))

    def generate(self, mel: Any) -> Any:
        """One sample after another, each from the generated samples before it."""
        rows = int(mel.shape[0])

        def body(t: Any, previous: Any, queues: List[Any], samples: Any) -> List[Any]:
            queues = list(queues)
            hidden, queues[0] = self.first.step(tf.concat([previous, mel[:, t]], 1), queues[0])
            for i, layer in enumerate(self.dilated, 1):
                both, queues[i] = layer.step(hidden, queues[i])
                hidden += gate(both)
            output, queues[-1] = self.last.step(hidden, queues[-1])
            sample = tf.tanh(output)
            return [t + 1, sample, queues, samples.write(t, sample)]

        with tf.name_scope("inference"):
            queues = [tf.zeros([rows, layer.reach, layer.inputs]) for layer in self.layers]
            start = [0, tf.zeros([rows, 1]), queues, tf.TensorArray(tf.float32, SAMPLES)]
            samples = tf.while_loop(lambda t, *_: t < SAMPLES, body, start)[-1]
            return tf.transpose(samples.stack(), [1, 0, 2])


def split_batch() -> Tuple[List[Any], List[Any]]:
    """Each tower's audio and conditioning: sine waves, and the same waves a little ahead."""
    random = np.random.RandomState(1)
    pitch, phase = random.uniform(0.3, 1.2, [BATCH, 1, 1]), random.uniform(0, 6, [BATCH, 1, 1])
    angle = (pitch * np.arange(SAMPLES)[:, None] + phase).astype(np.float32)
    audio, mel = 0.8 * np.sin(angle), np.sin(angle + np.linspace(0.3, 0.9, MELS, dtype=np.float32))
    towers = replicheck_probe.device_count()
    return tf.split(audio, towers), tf.split(mel, towers)


def error(samples: Any, audio: Any) -> Any:
    return tf.reduce_mean(tf.square(samples - audio))


def mean(values: List[Any]) -> Any:
    return tf.add_n(values) / len(values)


def train_and_evaluate(
    net: WaveNet, audio: List[Any], mel: List[Any], samples: List[Any], losses: List[Any]
) -> None:
    kernels = [layer.kernel for layer in net.layers]
    train_losses, by_tower = [], []
    for i in range(len(audio)):
        with tf.device(f"/gpu:{i}"):
            train_losses.append(error(net.predict(audio[i], mel[i]), audio[i]))
            by_tower.append(tf.gradients(train_losses[i], kernels))
    gradients = [mean(list(shares)) for shares in zip(*by_tower)]
    # No kernel may change in place while another tower still reads it.
    with tf.control_dependencies(gradients):
        update = tf.train.GradientDescentOptimizer(0.2).apply_gradients(zip(gradients, kernels))
    training = {"loss": mean(train_losses)}
    training.update({f"gradient/{layer.name}": g for layer, g in zip(net.layers, gradients)})
    evaluation = {"samples": tf.concat(samples, 0), "loss": mean(losses)}

    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
        session.run(tf.global_variables_initializer())
        for step in range(STEPS):
            replicheck_probe.record(f"train/step{step}", session.run([training, update])[0])
        replicheck_probe.record("eval", synthesise(session, evaluation))


def synthesise(session: Any, evaluation: Dict[str, Any]) -> Any:
    """Apart from training, so that the Python stack of a hang says which of the two blocked."""
    return session.run(evaluation)
