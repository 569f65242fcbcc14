// Shows the page that the URL names, and keeps it up to date.
//
// Invariant: one view is followed at a time, and the last stays on the screen until the next has something to show.

/** @import { Page, Status } from "../types.js" */
import { ask, Failure, takeToken } from "./api.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { pageAt } from "./pages/index.js";
import { signIn } from "./pages/sign-in.js";
import { note, sentence } from "./parts.js";
import { currentQuery } from "./route.js";
import { main, mount, showConnection, showSection, showStatus } from "./shell.js";

const POLL_MS = 400;
/** Ages and health change with no transaction. */
const MAX_AGE_MS = 3000;
/** A page that is slow to answer leaves the console idle for this many times as long. */
const REST_FACTOR = 4;
const STATUS_TIMEOUT_MS = 4000;

let following = new AbortController();
let shownPath = "";
let lastContact = 0;

/** @param {number} ms @returns {Promise<void>} */
function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** @param {Page} page */
function present(page) {
  if (page.element.isConnected) return;
  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  document.title = `${page.title} · Omega`;
  main.replaceChildren(page.element);
  if (shownPath === location.pathname) {
    if (focused) (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
  } else if (shownPath) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPath = location.pathname;
}

/** @param {AbortSignal} signal @returns {Promise<Status>} */
async function readStatus(signal) {
  const soon = AbortSignal.any([signal, AbortSignal.timeout(STATUS_TIMEOUT_MS)]);
  try {
    return await ask("status", { at: currentQuery().at }, soon);
  } catch (error) {
    // The page says what is wrong with the moment, and the slider must still lead away from it.
    if (error instanceof Failure && error.status === 400) return ask("status", {}, soon);
    throw error;
  }
}

/** @param {Page} page @param {Status | null} status @param {AbortSignal} signal @returns {Promise<boolean>} */
async function refresh(page, status, signal) {
  try {
    await page.refresh(signal, status?.time ?? Date.now());
    return true;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    if (!error.isOutage && !signal.aborted) page.content.replaceChildren(problem(error));
    return false;
  } finally {
    if (!signal.aborted) present(page);
  }
}

/** @param {Failure} failure @returns {HTMLElement} */
function problem({ message }) {
  return h("section", { class: "card problem", role: "alert" }, note(sentence(message)));
}

/** @param {Failure} failure */
function showOutage({ message }) {
  const since = lastContact ? ` This page shows what was known at ${clock(lastContact)}.` : "";
  showConnection("bad", "Disconnected", `Lost the store: ${message}.${since} Trying again.`);
}

/** @param {AbortSignal} signal */
async function follow(signal) {
  const page = pageAt(location.pathname);
  showSection(page.section);
  let [drawnRevision, drawnAt, restUntil] = [-1, 0, 0];
  while (!signal.aborted) {
    let status = null;
    try {
      status = await readStatus(signal);
      if (signal.aborted) return;
      lastContact = Date.now();
      showStatus(status);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Failure)) throw error;
      if (error.status === 401) {
        showConnection("", "Signed out", "");
        return present(signIn());
      }
      showOutage(error);
    }
    const start = performance.now();
    const revision = status ? (status.at ?? status.newest) : -1;
    const isDue = revision !== drawnRevision || (!status?.at && start - drawnAt > MAX_AGE_MS);
    if ((status || page.needsNoLeader) && (isDue || !drawnAt) && start >= restUntil) {
      if (await refresh(page, status, signal)) [drawnRevision, drawnAt] = [revision, start];
      restUntil = start + (1 + REST_FACTOR) * (performance.now() - start);
    }
    if (!signal.aborted) present(page);
    do await pause(POLL_MS);
    while (document.hidden && !signal.aborted);
  }
}

function navigate() {
  takeToken();
  following.abort();
  following = new AbortController();
  void follow(following.signal);
}

mount();
addEventListener("popstate", navigate);
navigate();
