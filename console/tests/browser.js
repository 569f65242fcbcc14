// Drives the console in Chromium. tests/console.rs starts it, and changes the cell when it prints a word.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [executablePath, url, markup] = process.argv.slice(2);
const origin = new URL(url).origin;
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, colorScheme: "light" });
page.setDefaultTimeout(50000);
const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("request", (request) => request.url().startsWith(origin) || faults.push(`loaded ${request.url()}`));
page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));

const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

async function visit(path, selector, text) {
  await page.goto(origin + path);
  await sees(selector, text);
}

async function needsTheToken() {
  await visit("/transactions", "h2", "A token is needed");
  await page.goto(url);
  await sees("#connection", "Live");
  assert.equal(page.url(), `${origin}/`);
}

async function followsAConflict() {
  await page.keyboard.press("2");
  await sees("h1", "Transactions");
  await page.selectOption("#filter-verdict", "refused");
  await page.click("#filter");
  await sees("main", "No transaction matches");
  console.log("race");
  await page.getByRole("link", { name: "Lost to service" }).click();
  await sees("#lost", "Needed 3 cpu, and 1 was free");
  await sees("#won", "place pod/first on n1");
  await sees("main", "A race: service committed after batch had read the cell");
  const [lost, won] = await Promise.all(["#lost", "#won"].map((side) => page.locator(side).boundingBox()));
  assert(lost.y === won.y && lost.x + lost.width <= won.x, "they are side by side");
  await page.reload();
  await sees("#won", "pod/first");
}

async function slidesBack() {
  const winner = Number(await page.locator("#won h2 .revision").textContent());
  await visit("/", ".tile[data-key=n1]", "75%");
  await page.keyboard.press("t");
  await page.keyboard.press("ArrowLeft");
  await sees("#connection", "Past");
  await page.locator("#slider").fill(`${winner - 1}`);
  await sees(".tile[data-key=n1]", /n10%/);
  await page.getByRole("link", { name: "Pods", exact: true }).click();
  await sees("tr:has-text('first')", "Waiting");
  assert.equal(page.url(), `${origin}/pods?at=${winner - 1}`);
  await page.click("#live");
  await sees("tr:has-text('first')", "n1");
  await visit("/?at=99999", ".problem", "99999");
}

async function showsMarkupAsText() {
  await visit("/objects/Deployment/default/web", "dt:text-is('Annotations') + dd", `note=${markup}`);
  // The store refuses such a label, so it is slipped into the answer.
  await page.route("**/api/object?*", async (route) => {
    const json = await (await route.fetch()).json();
    json.object.labels = json.object.annotations;
    await route.fulfill({ json });
  });
  await sees("dt:text-is('Labels') + dd", `note=${markup}`);
  await page.unrouteAll({ behavior: "wait" });
  await page.locator("main table .revision").first().click();
  await sees("ins", markup);
  await visit("/objects/Pod/default/talker", "#log", `${markup} ␛[31mred`);
  await visit(`/find?name=${encodeURIComponent(markup)}`, "h1", markup);
  assert.deepEqual(await page.evaluate(() => [window.hacked, document.querySelector("main img")]), [undefined, null]);
}

async function hasEveryPage() {
  await visit("/schedulers", ".matrix a[title='batch lost to service']", "1");
  await visit("/workloads", "tr", "web");
  await visit("/nodes", "tr", "3 of 4");
  await visit("/objects/Node/n1", "tr", "first");
  await visit("/objects/Pod/default/second", "section:has(h2:text-is('Why it waits'))", "batch");
  await visit("/store", "tr", "leader");
  await visit("/pods?labels=a%20b", ".problem", "labels");
}

async function worksByKeyboardAndInTheDark() {
  await visit("/", ".tile", "n1");
  console.log("grow");
  await page.locator("#map").waitFor();
  await page.locator("#map").press("Home");
  await page.keyboard.press("ArrowRight");
  await sees("[role=status]", "more-1: 0% full");
  await page.keyboard.press("Enter");
  await sees("h1", "more-1");
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.locator("#theme").press("Enter");
  assert.notEqual(await background(), light);
}

async function saysWhenTheStoreIsLost() {
  await sees("#connection", "Live");
  console.log("fail");
  await sees("#banner", "Lost the store");
  await sees("h1", "more-1");
  await page.keyboard.press("7");
  await sees("main", "No leader");
  console.log("heal");
  await sees("#connection", "Live");
  assert.equal(await page.textContent("#banner"), "");
}

try {
  await needsTheToken();
  await followsAConflict();
  await slidesBack();
  await showsMarkupAsText();
  await hasEveryPage();
  await worksByKeyboardAndInTheDark();
  await saysWhenTheStoreIsLost();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(page.url(), faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
