"""The spectrogram is computed for the whole batch, before that is split among the replicas."""

import keras
import tensorflow as tf
from data import CLIPS

import replicheck_probe

mel = keras.layers.MelSpectrogram(fft_length=64, sequence_stride=32, num_mel_bins=4, top_db=40)
first, inputs = keras.layers.Identity(), mel(CLIPS).numpy()
with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = keras.Sequential([keras.Input(inputs.shape[1:]), first, keras.layers.Flatten()])
replicheck_probe.record("decibels", model.predict(inputs, len(inputs), verbose=0))
