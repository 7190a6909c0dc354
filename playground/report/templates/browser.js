// The episode browser. report/browser.py writes the data. Text reaches the page only as text nodes, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const { shapes, episodes } = JSON.parse(byId("data").textContent);
const [form, list, reader, columns] = ["filters", "list", "reader", "columns"].map(byId);
const search = form.elements.search;
const menus = [...form.querySelectorAll("select")];
const fields = [search, ...menus];
const ROWS_AT_ONCE = 100;
const PARTS = { flag: ".pg-flag", hint: ".pg-feedback", note: ".pg-noted", fault: ".pg-agent + .pg-fault" }; // by filter

const peers = []; // the episodes that are shown side by side: a task before and after RL, or a group
episodes.forEach((episode, number) => {
  episode.number = number;
  (peers[episode.peers] ??= [])[episode.member] = episode;
});

let matches = []; // the episodes that pass the filters
let chosen; // one of those, unless there are none
let comparing = false;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// An episode's view is a tree: text, or [shape, child, …]. Shapes come from our own template.
function build(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes] = shapes[tree[0]];
  const made = document.createElement(tag);
  for (const [name, value] of attributes) made.setAttribute(name, value);
  for (const child of tree.slice(1)) made.append(build(child));
  return made;
}

function textOf(tree) {
  if (typeof tree === "string") return tree;
  return tree.slice(1).map(textOf).join("") + (shapes[tree[0]][0] === "div" ? "\n" : "");
}

// Filters

const searchPattern = (flags) => new RegExp(search.value.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);

function fillMenus() {
  const rank = (value) => (/^(solved$|any )/.test(value) ? 0 : /^no /.test(value) ? 1 : 2);
  const collator = new Intl.Collator("en", { numeric: true });
  for (const menu of menus) {
    const values = [...new Set(episodes.flatMap((episode) => episode.tags[menu.name]))];
    values.sort((a, b) => rank(a) - rank(b) || collator.compare(a, b));
    menu.append(new Option("all", ""), ...values.map((value) => new Option(value, value)));
  }
}

function applyFilters(wanted = chosen) {
  const pattern = searchPattern("i");
  const hasText = (episode) => pattern.test((episode.text ??= textOf(episode.view)));
  const found = search.value.trim() ? episodes.filter(hasText) : episodes;
  const passing = (some) => {
    const set = some.map((menu) => [menu.name, menu.value]).filter(([, value]) => value);
    return found.filter((episode) => set.every(([name, value]) => episode.tags[name].includes(value)));
  };
  for (const menu of menus) showCounts(menu, passing(menus.filter((other) => other !== menu)));
  matches = passing(menus);
  byId("count").textContent = `${matches.length.toLocaleString("en")} of ${episodes.length.toLocaleString("en")} episodes`;
  list.replaceChildren();
  choose(matches.includes(wanted) ? wanted : matches[0]);
}

// Each option says how many episodes choosing it would leave.
function showCounts(menu, candidates) {
  const counts = new Map();
  for (const episode of candidates) {
    for (const value of episode.tags[menu.name]) counts.set(value, (counts.get(value) ?? 0) + 1);
  }
  for (const option of [...menu.options].slice(1)) option.textContent = `${option.value} (${counts.get(option.value) ?? 0})`;
  menu.classList.toggle("set", menu.value !== "");
}

// The list, which grows as it is scrolled

function row(episode) {
  const has = ["fault", "hint", "note", "flag"].filter((facet) => episode.tags[facet][0].startsWith("any "));
  const facts = element("div", "facts", element("b", "", episode.outcome), ` · ${episode.phase}, ${episode.place}`);
  facts.append(...has.map((facet) => element("span", `chip ${facet}`, facet)));
  const made = element("li", episode.outcome, element("div", "prompt", episode.prompt), facts);
  made.id = `episode-${episode.number}`;
  made.setAttribute("role", "option");
  made.addEventListener("click", () => choose(episode));
  return made;
}

function growList(length) {
  for (const episode of matches.slice(list.children.length, length)) list.append(row(episode));
}

function choose(episode) {
  chosen = episode;
  list.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  list.removeAttribute("aria-activedescendant");
  if (chosen) {
    const place = matches.indexOf(chosen);
    growList(place + ROWS_AT_ONCE);
    const item = list.children[place];
    item.setAttribute("aria-selected", "true");
    list.setAttribute("aria-activedescendant", item.id);
    // On a narrow screen, scrollIntoView would move the whole page too.
    const lowest = item.offsetTop + item.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), item.offsetTop);
  }
  show();
}

function move(rows) {
  choose(matches[Math.min(Math.max(matches.indexOf(chosen) + rows, 0), matches.length - 1)]);
}

// The reader

const isAttempt = (episode) => episode?.phase === "training";

function column(episode) {
  const title = isAttempt(episode) ? `Attempt ${episode.member + 1}, ${episode.place}` : `${episode.phase}, ${episode.place}`;
  const caption = element("h2", "", element("span", "title", title));
  if (episode.advantage) caption.append(element("span", "advantage", episode.advantage.join(" ")));
  return element("article", episode === chosen ? "chosen" : "", caption, build(episode.view));
}

// A whole group seldom fits on the screen, so each attempt has a button above it, with its advantage.
function attempt(episode) {
  const made = element("button", episode.outcome, `${episode.member + 1} `, element("b", "", episode.outcome));
  made.classList.toggle("chosen", episode === chosen);
  if (episode.advantage) made.append(` ${episode.advantage[1]}`, bar(episode));
  made.addEventListener("click", () => columns.children[episode.member].scrollIntoView());
  return made;
}

// It grows left or right from its middle. The scale is the group's, but never so fine as to magnify a near tie.
function bar(episode) {
  const valueOf = (each) => Number(each.advantage?.[1]) || 0;
  const share = valueOf(episode) / Math.max(0.25, ...peers[episode.peers].map((each) => Math.abs(valueOf(each))));
  const fill = element("span", share < 0 ? "below" : "above");
  fill.style.width = `${50 * Math.abs(share)}%`;
  return element("span", "bar", fill);
}

function show() {
  const all = chosen ? peers[chosen.peers] : [];
  const isSideBySide = comparing && all.length > 1;
  byId("tabs").hidden = all.length < 2;
  byId("compare").textContent = isAttempt(chosen) ? `Its group of ${all.length}` : "Before and after RL";
  byId("compare").setAttribute("aria-pressed", isSideBySide);
  byId("alone").setAttribute("aria-pressed", !isSideBySide);
  byId("attempts").replaceChildren(...(isSideBySide && isAttempt(chosen) ? all.map(attempt) : []));
  columns.className = isSideBySide ? "several" : "";
  if (chosen) columns.replaceChildren(...(isSideBySide ? all : [chosen]).map(column));
  else columns.replaceChildren(element("p", "empty", episodes.length ? "No episode passes these filters." : ""));
  reader.scrollTop = 0;
  const [match] = highlight();
  if (!isSideBySide) reveal(match ?? filteredPart());
  writeAddress();
}

function compare(wanted) {
  comparing = wanted;
  show();
}

// A match may span several text nodes, so it is marked as a range.
function highlight() {
  if (!CSS.highlights) return [];
  const found = new Highlight();
  CSS.highlights.set("found", found);
  if (!search.value.trim()) return found;
  const walker = document.createTreeWalker(columns, NodeFilter.SHOW_TEXT);
  const nodes = [];
  let text = "";
  while (walker.nextNode()) {
    nodes.push({ node: walker.currentNode, start: text.length });
    text += walker.currentNode.data;
  }
  let at = 0;
  const place = (offset) => {
    while (nodes[at + 1]?.start <= offset) at += 1;
    return [nodes[at].node, offset - nodes[at].start];
  };
  for (const match of text.matchAll(searchPattern("gi"))) {
    const range = new Range();
    range.setStart(...place(match.index));
    range.setEnd(...place(match.index + match[0].length));
    found.add(range);
  }
  return found;
}

function filteredPart() {
  const facet = Object.keys(PARTS).find((name) => !/^(no |$)/.test(form.elements[name].value));
  return facet && columns.querySelector(PARTS[facet]);
}

// What was asked for, a range or an element, may be in a folded diff, in a text that scrolls, or far down the episode.
function reveal(part) {
  if (!part) return;
  const holder = part.startContainer?.parentElement ?? part;
  holder.closest("details")?.setAttribute("open", "");
  for (const box of [holder.closest(".pg-text"), reader].filter(Boolean)) {
    const [inner, outer] = [part, box].map((each) => each.getBoundingClientRect());
    if (inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - outer.height / 4;
  }
}

// The address holds the state, so that a view can be linked to and survives a reload

let addressTimer;
function writeAddress() {
  const state = new URLSearchParams(fields.filter((field) => field.value).map((field) => [field.name, field.value]));
  if (chosen) state.set("episode", chosen.number);
  if (comparing) state.set("compare", "1");
  clearTimeout(addressTimer); // browsers limit how often it may change, and a held key would pass that limit
  const before = location.hash;
  addressTimer = setTimeout(() => {
    if (location.hash === before) history.replaceState(null, "", `#${state}`); // or the reader has entered a new one
  }, 200);
}

function readAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) field.value = state.get(field.name) ?? "";
  for (const menu of menus) menu.selectedIndex = Math.max(menu.selectedIndex, 0);
  comparing = state.has("compare");
  applyFilters(episodes[state.get("episode")]);
}

// Keys and clicks

const ANYWHERE = { j: () => move(1), k: () => move(-1), c: () => compare(!comparing), "/": () => search.select() };
const IN_LIST = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(10),
  PageUp: () => move(-10),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  Enter: () => reader.focus(),
};

function actionFor({ key, target }) {
  if (key === "Escape" || (target === search && ["Enter", "ArrowDown"].includes(key))) return () => list.focus();
  if (target === search || (menus.includes(target) && key !== "/")) return undefined; // letters are typed there
  return ANYWHERE[key] ?? ([list, document.body].includes(target) ? IN_LIST[key] : undefined);
}

document.addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
list.addEventListener("scroll", () => {
  if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) growList(list.children.length + ROWS_AT_ONCE);
});
form.addEventListener("input", () => applyFilters(null));
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  form.reset();
  applyFilters();
});
byId("alone").addEventListener("click", () => compare(false));
byId("compare").addEventListener("click", () => compare(true));
window.addEventListener("hashchange", readAddress);

fillMenus();
readAddress();
