
// This script filters and sorts the rows of the page. It moves elements, and never reads text as markup.
"use strict";

// Layout takes most of the time, so only this many rows are added to the page at once.
const STEP = 100;

const byId = id => document.getElementById(id);
const natural = new Intl.Collator("en", { numeric: true }).compare;

// A sort is stable, so rows that tie keep their rank.
const ORDERS = {
  rank: () => 0,
  file: (a, b) => natural(a.file, b.file) || a.line - b.line,
  problem: (a, b) => b.isKnown - a.isKnown || !a.problem - !b.problem || natural(a.problem, b.problem),
  match: (a, b) => b.match - a.match,
  strength: (a, b) => b.strength - a.strength,
};

function readRow(element) {
  const read = name => element.getAttribute(`data-${name}`), group = element.parentElement;
  return {
    element, group, isKnown: group.classList.contains("problem"),
    finding: read("finding"), keywords: read("keywords").toLowerCase(), kinds: read("kinds").split(" "),
    file: read("file"), line: Number(read("line")), problem: read("problem"),
    match: Number(read("match") ?? -1), strength: Number(read("strength") ?? -1),
  };
}

// A function has a row for each fix that it lacks, and still counts as one finding.
function tally(rows) {
  return {
    finding: new Set(rows.map(row => row.finding)).size,
    problem: new Set(rows.filter(row => row.isKnown).map(row => row.group)).size,
  };
}

function describe(part, whole) {
  return Object.keys(whole).filter(noun => whole[noun]).map(noun => {
    const [some, all] = [part[noun], whole[noun]].map(count => count.toLocaleString("en"));
    return `${some === all ? all : `${some} of ${all}`} ${whole[noun] === 1 ? noun : `${noun}s`}`;
  }).join(", ");
}

function start() {
  const list = byId("findings"), form = byId("controls"), more = byId("more");
  const { text, kind, order, expand, collapse } = form.elements;
  const rows = Array.from(list.querySelectorAll("details"), readRow), total = tally(rows), sorted = {};
  let matching = [], shown = 0;

  // Neighbours from one group share a copy of its heading, so a problem stays named in any order.
  function showUpTo(count) {
    for (; shown < Math.min(count, matching.length); shown++) {
      const { element, group } = matching[shown];
      if (group !== matching[shown - 1]?.group) {
        list.appendChild(group.cloneNode()).append(group.firstElementChild.cloneNode(true));
      }
      list.lastElementChild.append(element);
    }
    more.hidden = shown === matching.length;
    more.textContent = `Show more (${(matching.length - shown).toLocaleString("en")} left)`;
  }

  function update(count = STEP) {
    const words = text.value.toLowerCase().split(/\s+/), wanted = kind.value;
    matching = (sorted[order.value] ??= [...rows].sort(ORDERS[order.value])).filter(
      row => (!wanted || row.kinds.includes(wanted)) && words.every(word => row.keywords.includes(word)),
    );
    list.replaceChildren();
    shown = 0;
    showUpTo(count);
    byId("count").textContent = describe(tally(matching), total);
    byId("nothing").hidden = matching.length > 0;
  }

  function refresh() {
    update();
    if (byId("review").getBoundingClientRect().top < 0) byId("review").scrollIntoView();
  }

  form.addEventListener("input", refresh);
  form.addEventListener("submit", event => event.preventDefault());
  expand.addEventListener("click", () => rows.forEach(row => row.element.open = true));
  collapse.addEventListener("click", () => rows.forEach(row => row.element.open = false));
  more.addEventListener("click", () => {
    const next = matching[shown].element;
    showUpTo(shown + STEP);
    next.firstElementChild.focus();
  });
  byId("clear").addEventListener("click", () => {
    text.value = kind.value = "";
    refresh();
    text.focus();
  });
  addEventListener("keydown", event => {
    if (event.key === "/" && event.target !== text && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      text.focus();
      text.select();
    }
  });
  addEventListener("beforeprint", () => {
    const before = shown;
    showUpTo(Infinity);
    addEventListener("afterprint", () => update(before), { once: true });
  });

  update();
  form.hidden = false;
}

// The rows stay hidden while the page loads, or the browser would lay out all of them.
document.documentElement.classList.add("scripted", "loading");
addEventListener("DOMContentLoaded", () => {
  try {
    start();
  } finally {
    document.documentElement.classList.remove("loading");
  }
});
