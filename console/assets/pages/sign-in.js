// Asks for the token.

/** @import { Page } from "../../types.js" */
import { setToken } from "../api.js";
import { h } from "../dom.js";
import { card, note } from "../parts.js";
import { go } from "../route.js";
import { page } from "./page.js";

/** @returns {Page} */
export function signIn() {
  const token = h("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const form = h("form", { class: "filters" }, h("label", {}, "Address or token", token), h("button", {}, "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(token.value);
    go(location.href, "replaceState");
  });
  const advice = note(
    "Open the address that ",
    [h("code", {}, "omega up"), " or ", h("code", {}, "omega console")],
    " printed, or paste it here. Each start has a new token.",
  );
  return page({ section: "", title: "Sign in", form: card("A token is needed", null, advice, form) }, async () => null);
}
