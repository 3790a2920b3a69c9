"""A decision as JUnit XML: findings are failures, and missing evidence is an error."""

from xml.etree import ElementTree

from replicheck.model.decision import Decision, Status
from replicheck.support.text import printable

_ELEMENTS: dict[Status, str] = {
    "finding": "failure",
    "missing": "error",
    "quarantined": "skipped",
    "waived": "skipped",
    "not established": "skipped",
    "skipped": "skipped",
}


def junit_xml(decision: Decision) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="replicheck")
    for item in decision.items:
        test = ElementTree.SubElement(
            suite,
            "testcase",
            classname=printable(item.subject),
            name=printable(item.name),
            time=f"{item.seconds:.3f}",
        )
        if element := _ELEMENTS.get(item.status):
            excuse = f"{item.status} {item.excuse}; " if item.excuse else ""
            message = printable(f"{excuse}{item.label}: {item.reason}")
            detail = ElementTree.SubElement(test, element, type=item.label, message=message)
            # GitLab shows only the body.
            detail.text = message + (printable(f"\nrerun: {item.rerun}") if item.rerun else "")
    for count, path in (
        ("tests", "testcase"),
        ("failures", "*/failure"),
        ("errors", "*/error"),
        ("skipped", "*/skipped"),
    ):
        suite.set(count, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
