// The store's members and its journal.

/** @import { Answers, Page, Status, Unavailable } from "../../types.js" */
import { ask, optional } from "../api.js";
import { count, dateTime } from "../format.js";
import { badge, card, facts, note, revisionLink, sentence, table } from "../parts.js";
import { currentQuery } from "../route.js";
import { page } from "./page.js";

/** @param {Answers["members"] | Unavailable} answer @param {boolean} isLeaderless @returns {HTMLElement} */
function members(answer, isLeaderless) {
  if ("unavailable" in answer) return card("Members", null, note(sentence(answer.unavailable)));
  const rows = table(
    ["Member", "Address", "Role", "#Revision", "Problem"],
    answer.members.map(({ id, address, isLeader, isVoter, revision, problem }) => [
      id,
      id,
      address,
      badge(problem ? "unreachable" : isLeader ? "leader" : isVoter ? "follower" : "learner"),
      revision !== null && count(revision),
      problem,
    ]),
    "No members.",
  );
  const past = Boolean(currentQuery().at) && note("Members are not in the journal, so these are as of now.");
  return card("Members", isLeaderless && badge("down", "No leader"), past, rows);
}

/** @param {Status} status @returns {HTMLElement} */
function journal({ cell, role, oldest, newest, oldestTime }) {
  const list = facts([
    ["Cell", cell],
    ["Seen as", role],
    ["Journal", oldest > newest ? "empty" : ["revisions ", revisionLink(oldest), " to ", revisionLink(newest)]],
    ["Back to", oldest <= newest && dateTime(oldestTime)],
  ]);
  return card("Cell and journal", null, list);
}

/** @returns {Page} */
export function store() {
  const frame = page({ section: "Store" }, async (signal) => {
    const answer = await optional(ask("members", {}, signal));
    const isLeaderless = "members" in answer && !answer.members.some(({ isLeader }) => isLeader);
    return [members(answer, isLeaderless), !isLeaderless && journal(await ask("status", {}, signal))];
  });
  return { ...frame, needsNoLeader: true };
}
