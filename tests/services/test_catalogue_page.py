"""The catalogue of bugs, as the site has it, in a real browser."""

import json

import pytest
from selenium.webdriver.support.select import Select

from nights import HOSTILE
from projects import Project
from replicheck.catalog.case import load_case
from samples import ROOT, SUMMED_CASE
from website.build import build
from website.catalogue import built_in_bugs
from website.versions import Bug

pytestmark = [pytest.mark.medium, pytest.mark.xdist_group("catalogue")]

MARKUP = f"{HOSTILE} ' onmouseover='alert(1) ![i](x.png) [j](javascript:alert(1))"


@pytest.fixture(scope="module")
def bugs(tmp_path_factory):
    """The real bugs, and one that has markup in each of its texts."""
    quoted = json.dumps(MARKUP)
    toml = SUMMED_CASE.replace('"a sample"', f'{quoted}\nsources = ["javascript:alert(1)"]')
    folder = Project(tmp_path_factory.mktemp("markup")).case(
        "markup", f"{toml}\n[search]\nwords = {quoted}", repro="", fixed=f"# </pre>{MARKUP}"
    )
    (folder / "README.md").write_text(f"## {MARKUP}\n\n{MARKUP}\n\n## Fix\n\n<div>{MARKUP}</div>")
    real = built_in_bugs()
    return [*real, Bug(load_case(folder), [], real[0].newest)]


@pytest.fixture(scope="module")
def site(bugs, tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    assert build(ROOT, bugs, out) == 0
    return out


class Page:
    def __init__(self, browser, site):
        self.browser, self.url = browser, (site / "catalogue.html").as_uri()

    def open(self, ending=""):
        self.browser.get(self.url + ending)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        """The theme scrolls smoothly, and the driver would click before the element is there."""
        element = self.find(selector)
        scroll = "arguments[0].scrollIntoView({behavior: 'instant', block: 'center'})"
        self.browser.execute_script(scroll, element)
        element.click()

    def enter(self, **fields):
        self.browser.execute_script("document.getElementById('filters').reset()")
        for name, text in fields.items():
            self.find(f"#filters [name={name}]").send_keys(text)

    def shown(self):
        """The status of each visible bug, in the order of the page."""
        script = """return [...document.querySelectorAll('.bug')]
            .filter(bug => bug.checkVisibility()).map(bug => [bug.id, bug.dataset.status])"""
        return dict(self.browser.execute_script(script))


@pytest.fixture
def page(browser, site):
    browser.get("about:blank")
    page = Page(browser, site)
    page.open()
    yield page
    assert browser.get_log("browser") == []


def test_a_reader_learns_whether_a_release_is_affected(page, bugs):
    assert page.find("#count").text == f"{len(bugs)} of {len(bugs)} bugs."
    page.enter(jax="0.8.1")
    shown = page.shown()
    assert shown["vmap_shard_map_psum"] == next(iter(shown.values())) == "affected"
    assert shown["make_mesh_explicit_axes"] == "not-seen"
    assert "scalar_loss_unscaled" not in shown

    page.click("#vmap_shard_map_psum summary")
    story = page.find("#vmap_shard_map_psum").text
    assert "Affected (tested) The bug was reproduced on jax 0.8.1." in story
    assert all(part in story for part in ("Symptom", "Cause", "jax>=0.8.1,<0.9.0"))
    assert "check_vma" in "".join(
        line.text for line in page.find("#vmap_shard_map_psum").find_elements("class name", "added")
    )

    page.browser.refresh()
    assert page.shown() == shown, "the address keeps the version"


@pytest.mark.parametrize(
    "entered",
    [
        *({"jax": version} for version in ("0.1", "0.8", "0.8.2", "0.10.0", "0.12.1", "0.100.0")),
        *({"keras": version} for version in ("2.2.0", "3.7.5", "3.8", "3.17.0")),
        {"tensorflow": "1.1.9"},
        {"tensorflow": "2.19.1", "keras": "3.7.0", "jax": "0.5.0"},
    ],
    ids=lambda entered: "+".join(entered.values()),
)
def test_the_page_gives_the_answer_that_the_ranges_give(page, bugs, entered):
    page.enter(**entered)
    answers = {bug.case.name: bug.answer(entered) for bug in bugs}
    assert page.shown() == {name: answer.status for name, answer in answers.items() if answer}


@pytest.mark.parametrize("text", ["3.8.0rc1", "latest"])
def test_what_is_no_release_gets_no_answer(page, text):
    page.enter(keras=text)
    assert set(page.shown().values()) == {""}
    assert page.find("#count").text.startswith("Enter a release")


def test_the_search_and_the_filters(page, bugs):
    page.enter(q="SCALAR loss")
    assert {"scalar_loss_unscaled", "yolo_loss_concat"} <= page.shown().keys()
    assert "sharded_slice_clamp" not in page.shown()
    assert "SCALAR" not in page.browser.current_url
    Select(page.find("[name=symptom]")).select_by_value("raises")
    assert "scalar_loss_unscaled" not in page.shown()
    assert "yolo_loss_concat" in page.shown()

    page.enter(q="ValueError: Can't concatenate scalars (use tf.stack instead) for 'mine_7/concat'")
    assert list(page.shown()) == ["yolo_loss_concat"]
    page.enter(q="zzzz")
    assert "does not show that your setup has no bug" in page.find("#count").text

    page.enter()
    Select(page.find("[name=framework]")).select_by_value("keras-jax")
    assert list(page.shown()) == [b.case.name for b in bugs if b.case.spec.framework == "keras-jax"]


def test_a_link_from_the_manual_opens_its_bug(page, site):
    page.browser.get((site / "index.html").as_uri())
    page.click("a[href$='#yolo_loss_concat']")
    assert "cannot concatenate" in page.find("#yolo_loss_concat[open] .title").text
    page.open("?jax=0.8.0#yolo_loss_concat")
    assert page.find("#yolo_loss_concat .diff").is_displayed()


def test_the_text_of_a_case_stays_text_and_nothing_is_fetched(page):
    page.open("#markup")
    case = page.find("#markup")
    assert case.text.count("<img src=x onerror=") == 5  # title, heading, two sections, diff
    assert case.find_elements("css selector", "img, script, [onmouseover], [href^=java]") == []
    assert "hit" not in page.browser.title
    script = "return [...document.querySelectorAll('[src], link')].map(e => e.src ?? e.href)"
    assert {url.partition(":")[0] for url in page.browser.execute_script(script)} == {"file"}


def test_it_fits_a_phone(page):
    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page.enter(keras="3.7.0")
        width = page.browser.execute_script(
            """for (const bug of document.querySelectorAll('.bug')) bug.open = true;
            return document.documentElement.scrollWidth"""
        )
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width <= 375
