// Asks for the token.

import { hasToken, setToken } from "./api.js";
import { h } from "./dom.js";

export function signInPage(retry) {
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(event.target.elements.token.value.trim());
    retry();
  };
  // A header can hold no other characters, and a token has none.
  const field = { id: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autofocus: true };
  return h("form.card.sign-in", { onsubmit },
    h("h1", "This console needs a token"),
    h("p.muted", "It is the value of ", h("code", "token"), " under ", h("code", "[http]"), " in the config."),
    h("label", { for: "token" }, "Token"),
    h("input", { ...field, autocomplete: "current-password" }),
    hasToken() && h("p.notice.bad", { role: "alert" }, "That token was refused."),
    h("button.primary", "Open the console"));
}
