// Asks the console's server. The token is kept for this origin, so that any view's URL opens in a new tab.

/** @import { Answers, Query } from "../types.js" */

const TOKEN = "omega-token";

export class Failure extends Error {
  /** @param {number} status zero if the console did not answer @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isOutage() {
    return this.status === 0 || this.status === 503;
  }
}

/** Moves a token from the address bar, where it would be copied along with the view, into storage. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return;
  setToken(token);
  history.replaceState(null, "", location.pathname + location.search);
}

/** @param {string} text a token, or the whole address that holds one */
export function setToken(text) {
  localStorage.setItem(TOKEN, encodeURIComponent(text.trim().split("token=").pop() ?? ""));
}

/** @param {Query} query @returns {string} */
export function queryString(query) {
  const pairs = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return pairs.length ? `?${new URLSearchParams(pairs.map(([name, value]) => [name, `${value}`]))}` : "";
}

/**
 * @template {keyof Answers} Q
 * @param {Q} question @param {Query} query @param {AbortSignal} signal @returns {Promise<Answers[Q]>}
 */
export async function ask(question, query, signal) {
  const headers = { authorization: `Bearer ${localStorage.getItem(TOKEN) ?? ""}` };
  let response, answer;
  try {
    response = await fetch(`/api/${question}${queryString(query)}`, { headers, signal });
    answer = await response.json();
  } catch {
    throw new Failure(0, signal.aborted ? "no answer came in time" : "the console does not answer");
  }
  if (!response.ok) throw new Failure(response.status, answer.error);
  return answer;
}

/**
 * For one part of a page: what is closed to the role, or has left the journal, leaves the rest of the page standing.
 * @template T @param {Promise<T>} answer @returns {Promise<T | {unavailable: string}>}
 */
export async function optional(answer) {
  try {
    return await answer;
  } catch (error) {
    if (error instanceof Failure && [400, 403].includes(error.status)) return { unavailable: error.message };
    throw error;
  }
}
