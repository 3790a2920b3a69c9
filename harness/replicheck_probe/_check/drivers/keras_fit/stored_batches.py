"""Gives a Keras call the batches that the script's first run had there."""

from typing import Any, Dict

from replicheck_probe._check.drivers.keras_fit import data_reader
from replicheck_probe._check.drivers.keras_fit.data import Data
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import is_raised_by_probe
from replicheck_probe._check.trace import CheckedCall, Phase
from replicheck_probe._frameworks.private.keras import steps_per_execution
from replicheck_probe._hooks.errors import Unsupported, own_code

_MOST_BATCHES_FOR_EXECUTIONS = 16


def stored_batches(script: ScriptRun, call: CheckedCall, given: Dict[str, Any]) -> Dict[str, Data]:
    """Returns them by phase, and notes them in `call`. An exception is from the script's data."""
    count, per_execution = script.request.steps, steps_per_execution(given["self"])
    if per_execution > 1:
        count = max(count, min(2 * per_execution, _MOST_BATCHES_FOR_EXECUTIONS))
    try:
        sources = data_reader.sources(call.method, given)
        return {name: _of_phase(script, call, name, sources[name], count) for name in sources}
    except Exception as error:
        if not is_raised_by_probe(error):
            raise
        with own_code("reading the batches"):
            raise


def _of_phase(
    script: ScriptRun, call: CheckedCall, phase: str, source: data_reader.DataSource, count: int
) -> Data:
    shared, name, devices = script.shared, f"{call.id}.{phase}", script.devices
    own = None if shared.has(name) else data_reader.read(source, count)
    own_size = sum(own.sizes[:1]) if own else data_reader.batch_size_of(source)
    with own_code("storing the batches"):
        data = Data.decode(shared.once(name, lambda: own and own.encode(shared)), shared)
        if data.sizes and devices > 1 and own_size < data.sizes[0]:
            if data.sizes[0] % devices and not own_size % devices:
                raise Unsupported(
                    f"its batch grows with the devices, and {devices} cannot share that of "
                    f"the first run; check them alone, with --devices {devices}"
                )
            if own_size < data.sizes[-1] < data.sizes[0] or data.sizes[-1] == own_size:
                # This run would have no such last batch.
                data = data.only(range(len(data.sizes) - 1))._replace(last_batch="left out")
    call.phases[phase] = Phase(data.sizes, own_size, data.last_batch)
    return data
