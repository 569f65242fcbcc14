// The store's members and its journal.

/** @import { Page } from "../../types.js" */
import { ask } from "../api.js";
import { count, dateTime } from "../format.js";
import { badge, card, facts, note, revisionLink, table } from "../parts.js";
import { currentQuery } from "../route.js";
import { page } from "./page.js";

/** @returns {Page} */
export function store() {
  const members = page({ section: "Store" }, async (signal) => {
    const { members: all } = await ask("members", {}, signal);
    const hasLeader = all.some(({ role }) => role === "leader");
    const status = hasLeader && (await ask("status", {}, signal));
    const rows = table(
      ["Member", "Address", "Role", "Votes", "#Revision", "Problem"],
      all.map(({ id, address, role, isVoter, revision, problem }) => [
        id,
        id,
        address,
        badge(role ?? "unreachable"),
        isVoter ? "yes" : "no",
        typeof revision === "number" && count(revision),
        problem,
      ]),
      "No members.",
    );
    const past = Boolean(currentQuery().at) && note("Members are not in the journal, so these are as of now.");
    const journal =
      status &&
      facts([
        ["Cell", status.cell],
        ["Seen as", status.role],
        [
          "Journal",
          status.oldest > status.newest
            ? "empty"
            : ["revisions ", revisionLink(status.oldest), " to ", revisionLink(status.newest)],
        ],
        ["Back to", status.oldest <= status.newest && dateTime(status.oldestTime)],
      ]);
    return [
      card("Members", !hasLeader && badge("down", "No leader"), past, rows),
      journal && card("Cell and journal", null, journal),
    ];
  });
  return { ...members, needsNoLeader: true };
}
