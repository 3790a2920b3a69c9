"""The five documented failures are planned to run on today's GPUs. The cards are simulated."""

import re

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.execute import options
from replicheck.gpus.inventory import Card, Inventory
from replicheck.model.cell import Cell
from replicheck.model.stack import host_platform
from replicheck.provision.resolver import Resolver
from replicheck.run import selection

pytestmark = pytest.mark.skipif(host_platform() != "linux-64", reason="GPU locks are for linux-64")

CASES = [
    "seq2seq_initial_state",
    "yolo_loss_concat",
    "bidaf_ema_scope",
    "xmcgan_batch_dims",
    "wavenet_while_loop",
]
CARDS = {"T4": "7.5", "A100": "8.0", "H100": "9.0", "B200": "10.0"}


@pytest.mark.parametrize("card", CARDS)
def test_each_has_its_repro_and_its_fix_on_1_2_and_4_gpus(card, monkeypatch):
    cards = tuple(Card(i, f"GPU-{i}", card, CARDS[card]) for i in range(4))
    monkeypatch.setattr(options, "read_inventory", lambda: Inventory("580.1", cards))
    catalog, on_gpus = Catalog(), options.RunOptions(device_kind="gpu")
    planned = selection.select(
        Resolver(catalog, "gpu"), catalog.cases(CASES), (), (), (1, 2, 4), on_gpus
    )
    will_fail = {
        (cell.workload.name, cell.stack.name, cell.variant, cell.devices): bool(cell.symptom)
        for cell in on_gpus.runnable(planned)
        if not cell.not_established
    }
    for case in CASES:
        stacks = {stack for name, stack, _, _ in will_fail if name == case}
        assert any(
            all(will_fail.get((case, stack, "repro", count)) for count in (2, 4))
            and (case, stack, "repro", 1) in will_fail
            and all(will_fail.get((case, stack, "fixed", count)) is False for count in (1, 2, 4))
            for stack in stacks
        ), case
    assert will_fail["seq2seq_initial_state", "tf2.22-keras2.2.3", "repro", 4] is False


@pytest.mark.parametrize(
    ("node", "is_the_bug"),
    [
        ("replica_1/model_1/decoder/while/add_2", True),
        ("replica_1/model_1/encoder/while/add_2", False),
        ("loss/token_loss/mul", False),
    ],
)
def test_the_gpu_kernels_error_counts_only_in_a_replicas_decoder(node, is_the_bug):
    """That kernel names no shapes, so the node is all that tells this bug from another."""
    catalog = Catalog()
    (case,) = catalog.cases(["seq2seq_initial_state"])
    symptom = Cell(case, "repro", catalog.stack("tf2.22-keras2.1.4", "gpu"), 2, "gpu").symptom
    message = "(0) INVALID_ARGUMENT: required broadcastable shapes\n\t [[{{node " + node + "}}]]"
    assert bool(re.search(symptom.match, message)) == is_the_bug
