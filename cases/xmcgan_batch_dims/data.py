"""Examples, first weights and settings, in plain NumPy so that the reference can share them."""

from typing import Any, Dict

import numpy as np

EXAMPLES, WORDS, TEXT, NOISE, PIXELS, HIDDEN = 1024, 17, 8, 4, 12, 6
EARLIER_BATCH, RESUMED_BATCH = 32, 48
STEPS = 3
LEARNING_RATE = 0.1


def examples() -> Dict[str, Any]:
    random = np.random.RandomState(0)
    embedding = random.normal(0, 2, [EXAMPLES, WORDS, TEXT])
    image = np.tanh(embedding.mean(1) @ random.normal(size=[TEXT, PIXELS]))
    return {
        "embedding": embedding.astype(np.float32),
        "id": np.arange(EXAMPLES, dtype=np.int32),
        "image": image.astype(np.float32),
        "noise": random.normal(size=[EXAMPLES, NOISE]).astype(np.float32),
    }


def first_weights() -> Dict[str, Any]:
    random = np.random.RandomState(1)
    shapes = {
        "generator_hidden": [NOISE + TEXT, HIDDEN],
        "generator_image": [HIDDEN, PIXELS],
        "discriminator_image": [PIXELS, HIDDEN],
        "discriminator_text": [TEXT, HIDDEN],
    }
    return {name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
