"""The adapter for a user's script, which picks its own framework."""

import functools
import re
from typing import Any, Dict, List, NamedTuple, Optional

from replicheck_probe import _frameworks
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._frameworks import Row, device_mapping
from replicheck_probe._frameworks.adapter import Adapter, OnFound
from replicheck_probe._hooks.import_hooks import after_import

# The sum that JAX adds by itself to a gradient that is taken inside shard_map.
_SUM_FROM_GRAD = re.compile(r'shard_map\)?/[^"]*transpose\([^"]*/psum(_invariant|2)')
SESSIONS = "sessions"  # the back end of a script that trains with `Session.run`


class _ImportedFramework(NamedTuple):
    name: str  # of the framework's row
    adapter: Adapter


class ScriptAdapter(Adapter):
    """Sets each framework up when the script imports it, and answers for the one that trains."""

    def __init__(self, script: ScriptRun, on_found: OnFound) -> None:
        count = script.devices // script.processes
        super().__init__(script.cell.request["device_kind"], count, on_found)
        self._script = script
        self._trace = script.trace
        self._loaded: Dict[str, _ImportedFramework] = {}  # by the package of the back end

    def set_up(self, seed: int) -> None:
        device_mapping.protect_environment(self, self._trace.adjusted)
        for framework in self._script.request.frameworks:
            after_import(framework["packages"][0], functools.partial(self._load, framework, seed))

    @property
    def has_only_sessions(self) -> bool:
        """Whether the script runs on TensorFlow 1, or on a Keras of that time."""
        return "tensorflow" in self._loaded and self._loaded["tensorflow"].name == "tf1"

    def devices(self) -> List[Any]:
        return self._active_adapter().devices()

    def found(self) -> List[str]:
        return self._active_adapter().found()

    def product(self, index: int, a: Any, b: Any) -> Any:
        return self._active_adapter().product(index, a, b)

    def update_used(self) -> None:
        for loaded in self._loaded.values():
            loaded.adapter.update_used()

    def report_devices(self) -> None:
        """Tells the host about the devices of the framework that trained.

        It is called only at the end: a script may configure its devices until they have started.
        """
        active = self._active()
        if active is None:
            return
        self.update_used()
        self.used = set(active.adapter.used)
        self._trace.framework = self._trace.framework or active.name
        self._on_found(active.adapter.found())

    def _load(self, framework: Row, seed: int, _module: Any) -> None:
        package, kind = framework["packages"][0], _frameworks.adapter_class(framework)
        if package in self._loaded:
            return
        if kind.suits_script():
            adapter = _frameworks.load(framework, self.kind, self.count, seed, lambda found: None)
            self._loaded[package] = _ImportedFramework(framework["name"], adapter)
        else:  # TensorFlow 2, on which a script may still use sessions
            adapter = kind(self.kind, self.count, lambda found: None)
            adapter.may_only_load_data = True
            adapter.watch_sessions()  # type: ignore[attr-defined]
        if framework["name"] == "tf1":
            self._loaded[SESSIONS] = _ImportedFramework("tf1", adapter)
        adapter.is_for_script, adapter.processes = True, self._script.processes
        adapter.on_program = self._look_at_program
        self.versions.update(adapter.versions)
        adapter.map_devices(self._trace.adjusted)
        if self._script.has_shrunk_mesh:
            adapter.shown = shown = max(self._script.request.counts)
            self._trace.adjusted.add(f"one device: the script is shown {shown}, and works on one")
            if package == "jax":
                device_mapping.shrink_meshes(shown)

    def _look_at_program(self, hlo: str) -> None:
        if _SUM_FROM_GRAD.search(hlo):
            self._trace.traits.add("grad-in-shard-map")

    def _active(self) -> Optional[_ImportedFramework]:
        """Finds the framework that trains. None if the script has imported none.

        A script may import several, as Keras does, and feed JAX from tf.data. If no driver has
        named the back end, it is the framework that used the most devices. In a tie, one that may
        only be loading the data loses.
        """
        if self._script.backend:
            return self._loaded[self._script.backend]
        self.update_used()
        return max(
            (
                loaded
                for key, loaded in self._loaded.items()
                if key != SESSIONS or loaded.adapter.used
            ),
            key=lambda loaded: (len(loaded.adapter.used), not loaded.adapter.may_only_load_data),
            default=None,
        )

    def _active_adapter(self) -> Adapter:
        active = self._active()
        if active is None:
            raise RuntimeError("replicheck_probe.devices() needs TensorFlow or JAX imported first")
        return active.adapter
