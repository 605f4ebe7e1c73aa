// The sign-in page, for a browser that has no session and no token in its URL.

import { Command } from "../parts/layout.js";
import { signIn } from "../session.js";
import { html, useRef, useState } from "../ui.js";

export function SignInPage({ refusal }) {
  const input = useRef();
  const [problem, setProblem] = useState(null);

  function onSubmit(event) {
    event.preventDefault();
    signIn(input.current.value.trim()).catch(({ message }) => setProblem(message));
  }

  return html`<main class="sign-in">
    <form class="card" onSubmit=${onSubmit}>
      <img src="static/icon.svg" alt="" width="32" height="32" />
      <h1>Sign in to Rota</h1>
      <label class="field">Token<input ref=${input} type="password" autocomplete="off" required autofocus /></label>
      ${(problem ?? refusal) && html`<p class="refusal" role="alert">${problem ?? refusal}</p>`}
      <button class="primary">Sign in</button>
      <p class="quiet">An admin can give you a token. Or, on a machine that is logged in, open the address that this prints:</p>
      <${Command} text="rota status" />
    </form>
  </main>`;
}
