"""The decoder reads its state from its inputs, which each replica computes for its own shard."""

from typing import Any

from keras.layers import LSTM
from model import encoder_decoder, parallel, train


class StateFromInputsLSTM(LSTM):  # type: ignore[misc]
    def call(
        self, inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None
    ) -> Any:
        if isinstance(inputs, list):
            inputs, initial_state = inputs[0], inputs[1:]
        return super().call(inputs, mask=mask, training=training, initial_state=initial_state)


train(parallel(encoder_decoder(StateFromInputsLSTM)))
