// The catalogue's search and filters. versions.py has worked out every answer beforehand.
"use strict";

/** Returns the numbers of a release such as 3.7.0, or null. A nightly may differ from its release. */
function parseRelease(text) {
  const found = /^v?(\d+(?:\.\d+)*)(?:\+[\w.]+)?$/.exec(text);
  return found && found[1].split(".").map(Number);
}

function compareReleases(a, b) {
  for (let i = 0; i < Math.max(a.length, b.length); i++) {
    const difference = (a[i] ?? 0) - (b[i] ?? 0);
    if (difference) return difference;
  }
  return 0;
}

/** Slot 2i lies below boundary i, and slot 2i + 1 is that release itself. */
function slotOf(release, boundaries) {
  const i = boundaries.findIndex((boundary) => compareReleases(release, boundary) <= 0);
  if (i < 0) return 2 * boundaries.length;
  return 2 * i + (compareReleases(release, boundaries[i]) === 0 ? 1 : 0);
}

/** Returns [status, reason], or undefined if the bug is about none of these packages. */
function answerFor(bug, releases) {
  const slots = bug.boundaries.map(([name, own]) =>
    releases.has(name) ? slotOf(releases.get(name), own) : "-",
  );
  return bug.answers[bug.bySlots[slots.join(",")]];
}

function plain(text) {
  return text.toLowerCase().replace(/\s+/g, " ").trim();
}

/** Whether the query holds the fixed parts of one of the case's errors, in their order. */
function holdsError(query, error) {
  let from = 0;
  return error.split("...").map(plain).every((part) => {
    const at = query.indexOf(part, from);
    from = at + part.length;
    return at >= 0;
  });
}

function matchesText(bug, query) {
  const hasEveryWord = query.split(" ").every((word) => bug.text.includes(word));
  return hasEveryWord || bug.errors.some((error) => holdsError(query, error));
}

function startCatalogue(root) {
  const form = root.querySelector("#filters");
  const list = root.querySelector("#bugs");
  const labels = new Map(JSON.parse(root.dataset.labels));
  const bugs = [...list.children].map((element) => {
    const data = JSON.parse(element.dataset.bug);
    const own = element.querySelectorAll(".title, .facts, .story > :not(h3, .releases)");
    const texts = [...own].map((part) => part.textContent);
    return { ...data, element, text: plain([...texts, data.words, ...data.errors].join(" ")) };
  });

  function enteredReleases() {
    const releases = new Map();
    for (const input of form.querySelectorAll(".version")) {
      const text = input.value.trim();
      if (text) releases.set(input.name, parseRelease(text));
      input.setAttribute("aria-invalid", releases.get(input.name) === null);
    }
    return releases;
  }

  function showAnswer(element, answer) {
    const [status, reason] = answer ?? ["", ""];
    element.dataset.status = status;
    element.querySelector(".answer").hidden = !answer;
    element.querySelector(".status").textContent = labels.get(status) ?? "";
    element.querySelector(".reason").textContent = reason;
  }

  function summary(shown, releases) {
    const total = `${shown.length} of ${bugs.length} bugs`;
    if (!shown.length) return `${total}. That does not show that your setup has no bug.`;
    if (!releases.size) return `${total}.`;
    const named = [...releases].map(
      ([name, release]) => `${name} ${[...release, 0, 0].slice(0, Math.max(3, release.length)).join(".")}`,
    );
    const counts = [...labels].flatMap(([status, label]) => {
      const count = shown.filter((bug) => bug.element.dataset.status === status).length;
      return count ? [`${label}: ${count}.`] : [];
    });
    return `${total}, for ${named.join(" and ")}. ${counts.join(" ")}`;
  }

  function update() {
    const { q, framework, symptom } = form.elements;
    const query = plain(q.value);
    const releases = enteredReleases();
    const isUnreadable = [...releases.values()].includes(null);
    if (isUnreadable) releases.clear();
    for (const bug of bugs) {
      const { element } = bug;
      const answer = answerFor(bug, releases);
      showAnswer(element, answer);
      element.hidden = !(
        (answer || !releases.size) &&
        ["", element.dataset.framework].includes(framework.value) &&
        ["", ...element.dataset.symptoms.split(" ")].includes(symptom.value) &&
        matchesText(bug, query)
      );
    }
    const rank = (bug) => [...labels.keys()].indexOf(bug.element.dataset.status);
    const sorted = [...bugs].sort((a, b) => rank(a) - rank(b)).map((bug) => bug.element);
    if (sorted.some((element, i) => element !== list.children[i])) list.append(...sorted);
    root.querySelector("#count").textContent = isUnreadable
      ? "Enter a release such as 3.7.0. Nothing is known about nightlies and release candidates."
      : summary(bugs.filter((bug) => !bug.element.hidden), releases);
  }

  function openLinkedBug() {
    const linked = bugs.find((bug) => `#${bug.element.id}` === location.hash)?.element;
    if (!linked) return;
    if (linked.hidden) {
      form.reset();
      update();
    }
    linked.open = true;
    linked.scrollIntoView();
  }

  // The address keeps the filters, so that a reader can share them. It never keeps the search
  // text, which may be a private log.
  for (const [name, value] of new URLSearchParams(location.search)) {
    const field = form.elements.namedItem(name);
    if (field) field.value = value;
  }
  function onEdit() {
    const kept = [...new FormData(form)].filter(([name, value]) => value && name !== "q");
    history.replaceState(null, "", `?${new URLSearchParams(kept)}`);
    update();
  }
  form.addEventListener("input", onEdit);
  for (const select of form.querySelectorAll("select")) select.addEventListener("change", onEdit);
  form.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("hashchange", openLinkedBug);
  update();
  openLinkedBug();
}

document.addEventListener("DOMContentLoaded", () => {
  const root = document.getElementById("catalogue");
  if (root) startCatalogue(root);
});
