"""What the probe keeps of a very long error message."""

from replicheck_probe._system.exchange import described

FRAMES = "".join(f'    File "keras/engine/topology.py", line {i}, in call\n' for i in range(100))
CAUSE = "Incompatible shapes: [8,128] vs. [32,128]"


def test_the_cause_survives_a_traceback_for_each_device():
    """This is the layout of TensorFlow 2's error when several replicas fail at once."""
    for_each_device = f"Detected at node 'add' defined at:\n{FRAMES}" * 4
    text = f"{for_each_device}{CAUSE}\nOriginal stack trace:\n{FRAMES.replace('    ', '  ')}"
    message = described(ValueError(text))["message"]
    assert CAUSE in message
    assert message.count(FRAMES) == 1


def test_a_short_message_is_kept_as_it_is():
    assert described(ValueError(FRAMES * 2))["message"] == FRAMES * 2
