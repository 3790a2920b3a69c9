"""A small BiDAF: attention flow from a question over a context, trained in towers with Adam."""

import zlib
from typing import Any, Dict, List

import numpy as np
import tensorflow

import replicheck_probe

tf = getattr(tensorflow.compat, "v1", tensorflow)

BATCH, CONTEXT, QUESTION, VOCABULARY, HIDDEN = 8, 5, 3, 12, 4
STEPS = 4
DECAY = 0.9


class Tower:
    """One device's copy of the model, fed with its share of the batch."""

    def __init__(self) -> None:
        rows = BATCH // replicheck_probe.device_count()
        self.context = tf.placeholder(tf.int32, [rows, CONTEXT])
        self.question = tf.placeholder(tf.int32, [rows, QUESTION])
        self.answer = tf.placeholder(tf.int32, [rows])
        self.weights: Dict[str, Any] = {}
        self.weight_emas: Dict[str, Any] = {}
        self.loss_emas: List[Any] = []

    def build_forward(self) -> None:
        words = self._weight("embedding", [VOCABULARY, HIDDEN])
        flow = self._attention_flow(tf.gather(words, self.context), tf.gather(words, self.question))
        states = self._modelling_layer(flow)
        logits = tf.reduce_sum(states * self._weight("start", [2 * HIDDEN]), 2)
        losses = -tf.reduce_sum(tf.one_hot(self.answer, CONTEXT) * tf.nn.log_softmax(logits), 1)
        self.loss = tf.reduce_mean(losses, name="loss")

    def build_loss_ema(self) -> None:
        ema = tf.train.ExponentialMovingAverage(DECAY)
        update = ema.apply([self.loss])
        self.loss_emas.append(ema.average(self.loss))
        with tf.control_dependencies([update]):
            self.loss = tf.identity(self.loss)

    def build_weight_emas(self) -> None:
        ema = tf.train.ExponentialMovingAverage(DECAY)
        self.update_weight_emas = ema.apply(list(self.weights.values()))
        self.weight_emas = {name: ema.average(weight) for name, weight in self.weights.items()}

    def _weight(self, name: str, shape: List[int]) -> Any:
        # Seeded by name, so that a tower which makes its own copy starts from the same values.
        start = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.5, shape)
        self.weights[name] = tf.get_variable(name, initializer=start.astype(np.float32))
        return self.weights[name]

    def _attention_flow(self, context: Any, question: Any) -> Any:
        keyed = context * self._weight("similarity", [HIDDEN])
        similarity = tf.matmul(keyed, question, transpose_b=True)
        to_question = tf.matmul(tf.nn.softmax(similarity), question)
        salience = tf.nn.softmax(tf.reduce_max(similarity, 2))
        to_context = tf.matmul(tf.expand_dims(salience, 1), context)
        return tf.concat([context, to_question, context * to_question, context * to_context], 2)

    def _modelling_layer(self, flow: Any) -> Any:
        """A recurrent layer over both directions, which run as two halves of one batch."""
        kernel = self._weight("recurrent", [5 * HIDDEN, HIDDEN])
        words = tf.unstack(tf.concat([flow, tf.reverse(flow, [1])], 0), axis=1)
        states = [tf.zeros([int(words[0].shape[0]), HIDDEN])]
        for word in words:
            states.append(tf.tanh(tf.matmul(tf.concat([word, states[-1]], 1), kernel)))
        forwards, backwards = tf.split(tf.stack(states[1:], 1), 2)
        return tf.concat([forwards, tf.reverse(backwards, [1])], 2)


def average_gradients(towers: List[Tower]) -> Dict[str, Any]:
    names = list(towers[0].weights)
    by_tower = []
    for tower in towers:
        with tf.device(tower.loss.device):
            by_tower.append(tf.gradients(tower.loss, [tower.weights[name] for name in names]))
    return {
        name: tf.add_n([tf.convert_to_tensor(share) for share in shares]) / len(towers)
        for name, shares in zip(names, zip(*by_tower))
    }


def next_batch(towers: List[Tower], random: Any) -> Dict[Any, Any]:
    """The answer is the place in the context of the question's first word."""
    context = np.stack([random.permutation(VOCABULARY)[:CONTEXT] for _ in range(BATCH)])
    answer = random.randint(CONTEXT, size=BATCH)
    question = random.randint(VOCABULARY, size=[BATCH, QUESTION])
    question[:, 0] = context[np.arange(BATCH), answer]
    feed = {}
    for tower, rows in zip(towers, np.split(np.arange(BATCH), len(towers))):
        feed[tower.context] = context[rows]
        feed[tower.question] = question[rows]
        feed[tower.answer] = answer[rows]
    return feed


def train(towers: List[Tower]) -> None:
    first = towers[0]
    loss = tf.add_n([tower.loss for tower in towers]) / len(towers)
    gradients = average_gradients(towers)
    # With the default epsilon, Adam turns the rounding error of a tiny gradient into a full step.
    adam = tf.train.AdamOptimizer(0.1, epsilon=1e-2)
    # No weight may change in place while another tower still reads it.
    with tf.control_dependencies([loss, *gradients.values()]):
        update = adam.apply_gradients([(g, first.weights[name]) for name, g in gradients.items()])
    loss_emas = [ema for tower in towers for ema in tower.loss_emas]

    random = np.random.RandomState(0)
    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
        session.run(tf.global_variables_initializer())
        for step in range(STEPS):
            values = session.run([loss, gradients, update], next_batch(towers, random))
            replicheck_probe.record(f"step{step}/loss", values[0])
            replicheck_probe.record(f"step{step}/gradient", values[1])
            session.run(first.update_weight_emas)
            values = session.run([loss_emas, first.weight_emas])
            replicheck_probe.record(f"step{step}/loss_ema", np.mean(values[0]))
            replicheck_probe.record(f"step{step}/weight_ema", values[1])
