"""Sets and reads the state of Keras objects, for `fit`, TensorFlow loops and checkpoints."""
