// What surrounds every page: the menu, the search box, the theme and the word on the connection.

/** @import { Status } from "../types.js" */
import { h, patch } from "./dom.js";
import { currentQuery, go, href } from "./route.js";
import { slider } from "./slider.js";

const THEME = "omega-theme";
const SECTIONS = ["Cell", "Transactions", "Schedulers", "Workloads", "Pods", "Nodes", "Store"];

const menu = h("nav", { "aria-label": "Sections" });
const search = h("input", { type: "search", placeholder: "Find a name or revision  /", "aria-label": "Find" });
const theme = h("button", { id: "theme", "aria-label": "Switch between light and dark" }, "◐");
const connection = h("span", { id: "connection", class: "connection" }, "Connecting");
const banner = h("div", { id: "banner", role: "alert" });
const time = slider();
export const main = h("main", { id: "main", tabindex: -1 });

/** @param {string} section @returns {string} */
function pathOf(section) {
  return section === "Cell" ? "/" : `/${section.toLowerCase()}`;
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.theme = isDark ? "light" : "dark"));
  // A canvas does not follow the style sheet.
  go(location.href, "replaceState");
}

/** @param {MouseEvent} event */
function followLink(event) {
  const anchor = event.target instanceof Element ? event.target.closest("a") : null;
  if (!anchor || anchor.hash || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey)
    return;
  event.preventDefault();
  go(anchor.href);
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input:not([type=range]), select");
  if (isTyping || event.metaKey || event.ctrlKey || event.altKey) return;
  const section = SECTIONS[Number(event.key) - 1];
  if (section) go(href(pathOf(section)));
  else if (event.key === "/") search.focus();
  else if (event.key === "t") document.getElementById("slider")?.focus();
  else return;
  event.preventDefault();
}

export function mount() {
  const chosen = localStorage.getItem(THEME);
  if (chosen) document.documentElement.dataset.theme = chosen;
  const brand = h("span", { class: "brand" }, h("img", { src: "/assets/icon.svg", alt: "" }), "Omega");
  const find = h("form", { role: "search" }, search);
  const skip = h("a", { class: "skip button", href: "#main" }, "Skip to the page");
  document.body.append(skip, h("header", {}, brand, menu, find, connection, theme), banner, main, time.element);
  find.addEventListener("submit", (event) => {
    event.preventDefault();
    go(href("/find", { name: search.value.trim() }));
  });
  theme.addEventListener("click", switchTheme);
  addEventListener("click", followLink);
  addEventListener("keydown", shortcut);
}

/** @param {string} current */
export function showSection(current) {
  const links = SECTIONS.map((section, index) => {
    const marks = { "aria-current": section === current && "page", "aria-keyshortcuts": index + 1 };
    return h("a", { href: href(pathOf(section)), ...marks }, section);
  });
  patch(menu, links);
}

/** @param {Status} status */
export function showStatus(status) {
  const isPast = Boolean(currentQuery().at);
  time.show(status);
  connection.title = `cell ${status.cell}, seen as ${status.role}`;
  showConnection(isPast ? "warning" : "good", isPast ? "Past" : "Live", "");
}

/** @param {string} tone @param {string} word @param {string} problem dims the page, unless it is empty */
export function showConnection(tone, word, problem) {
  connection.className = `connection ${tone}`;
  patch(connection, word);
  patch(banner, problem || null);
  main.classList.toggle("stale", Boolean(problem));
}
