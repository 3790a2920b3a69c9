"""The spectrogram is the model's first layer, and so is computed on each replica."""

import keras
import tensorflow as tf
from data import CLIPS

import replicheck_probe

mel = keras.layers.MelSpectrogram(fft_length=64, sequence_stride=32, num_mel_bins=4, top_db=40)
first, inputs = mel, CLIPS
with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = keras.Sequential([keras.Input(inputs.shape[1:]), first, keras.layers.Flatten()])
replicheck_probe.record("decibels", model.predict(inputs, len(inputs), verbose=0))
