"""The filters that select cases."""

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.catalog.filters import matching, with_tags


@pytest.mark.parametrize(
    ("framework", "symptom", "affects", "names"),
    [
        ("jax", None, [], "xmcgan"),
        (None, "diverges", [], "simplernn"),
        (None, "hangs", [], "wavenet"),
        (None, "hangs", ["tensorflow==1.10.0"], ""),
        (None, None, ["keras==2.2.0"], "seq2seq simplernn yolo"),
        (None, None, ["keras==2.2.3"], "yolo"),
        (None, None, ["keras==3.7.0"], ""),
        (None, None, ["tensorflow-cpu == 2.22.0"], "bidaf seq2seq wavenet xmcgan yolo"),
        (None, None, ["tensorflow==2.22.0", "keras==3.16.0"], "bidaf wavenet xmcgan"),
        (None, None, ["tensorflow==1.8.0", "keras==2.2.3"], "bidaf wavenet yolo"),
    ],
)
def test_list_filters(framework, symptom, affects, names):
    found = matching(with_tags(Catalog().cases(), ["core"]), framework, symptom, affects)
    assert [case.name.split("_")[0] for case in found] == names.split()
