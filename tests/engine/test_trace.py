"""The probe and the host define the trace apart, since the host may not import the probe."""

import json
from typing import get_args

import numpy as np
import pytest

from replicheck.check import checkpoint_files
from replicheck.check.load import ScriptLoader
from replicheck.check.script_options import ScriptOptions
from replicheck.execute import trace_files
from replicheck.model import trace as host
from replicheck.model.outcome import Outcome
from replicheck_probe._check import trace as probe
from replicheck_probe._check.checkpoints import records
from replicheck_probe._check.engine.experiments import COMPARED, FURTHER
from replicheck_probe._check.script.request import ScriptRequest
from samples import ROOT

MUTABLE = {"CheckedCall": ("id", "fit", "t.py:1"), "Trace": (), "LoadRecord": ()}
MUTABLE |= {"RealFunction": ("step", "t.py:1"), "Process": ()}
RECORDS = host.Record.__subclasses__()


@pytest.mark.parametrize("model", RECORDS, ids=lambda model: model.__name__)
def test_both_sides_have_the_same_fields(model):
    name = model.__name__
    own = getattr(
        records if hasattr(checkpoint_files, name) and hasattr(records, name) else probe, name
    )
    if name in MUTABLE:
        fields = probe.as_json(own(*MUTABLE[name]))
        given = {
            key: fields[key] for key, field in model.model_fields.items() if field.is_required()
        }
        assert model.model_validate(fields) == model(**given), "their defaults differ"
    else:
        fields = own._fields
    assert set(fields) == set(model.model_fields)


def test_both_sides_have_the_same_words():
    assert {kind.value for kind in probe.Kind} == set(get_args(host.ValueKind))
    assert {experiment.name for experiment in (COMPARED, *FURTHER)} == {*get_args(host.Experiment)}
    assert probe.TRAINING == host.TRAINING


def test_the_probe_knows_each_field_of_a_request(tmp_path):
    script = ScriptLoader(ScriptOptions(), (2,), tmp_path).load_command("-m train")
    assert set(script.probe_request("script", tmp_path)["check"]) == set(ScriptRequest._fields)


def test_a_misspelt_field_is_an_error_that_names_replicheck(tmp_path):
    trace = probe.Trace()
    trace.calls.append(probe.CheckedCall("id", "fit", "t.py:1"))
    trace.calls[0].has_endet = True
    (tmp_path / "trace.json").write_text(json.dumps(probe.as_json(trace)))
    (tmp_path / "cell").mkdir()
    outcome = trace_files.keep(tmp_path, tmp_path / "cell", Outcome(kind="returned"))
    assert outcome.kind == "error"
    assert "replicheck cannot read its own trace" in outcome.message
    assert "has_endet" in outcome.message


def test_an_unknown_experiment_is_refused(tmp_path):
    key = probe.Observation("id", "guessed", "fit", 0, probe.Kind.LOGS, "loss")
    probe.save_observations(str(tmp_path / "o.npz"), {key: np.ones(1)})
    with pytest.raises(ValueError, match="guessed"):
        trace_files.read_observations(tmp_path / "o.npz")


def test_the_trace_is_in_no_public_schema():
    for path in (ROOT / "reports").glob("*.schema.json"):
        assert json.loads(path.read_text())["$defs"].keys().isdisjoint(m.__name__ for m in RECORDS)
