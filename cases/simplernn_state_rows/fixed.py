"""The layer reads its state from its inputs, which multi_gpu_model does slice."""

from typing import Any

from keras.layers import SimpleRNN
from model import parallel, predict, recurrent_model, train


class StateFromInputsRNN(SimpleRNN):  # type: ignore[misc]
    def call(
        self, inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None
    ) -> Any:
        if isinstance(inputs, list):
            inputs, initial_state = inputs[0], inputs[1:]
        return super().call(inputs, mask=mask, training=training, initial_state=initial_state)


model = parallel(recurrent_model(StateFromInputsRNN))
train(model)
predict(model)
