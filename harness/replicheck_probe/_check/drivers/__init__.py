"""One driver for each training API. `driver.py` describes the interface.

To add one, write a module or a package here, and add its class to `DRIVERS`.
"""

from typing import List, Type

from replicheck_probe._check.drivers.driver import Driver
from replicheck_probe._check.drivers.jax_loop import JaxLoop
from replicheck_probe._check.drivers.keras_fit import KerasFit
from replicheck_probe._check.drivers.tf_loop import TensorFlowLoop
from replicheck_probe._check.drivers.tf_session import TensorFlowSessions

DRIVERS: List[Type[Driver]] = [KerasFit, JaxLoop, TensorFlowLoop, TensorFlowSessions]
