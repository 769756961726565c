import { useState } from "preact/hooks";
import { Field, Form, Submit } from "../parts/controls.js";
import { signIn } from "../server/connection.js";
import { Theme } from "./theme.js";

export function SignIn({ why }: { why: string }) {
  const [token, setToken] = useState("");
  return (
    <main class="sign-in">
      <Form class="card stack" action={() => signIn(token.trim())}>
        <h1>Sign in to turnkeep</h1>
        <p class="muted">This server needs a token. It is kept until you close this tab.</p>
        <Field label="Token" type="password" value={token} onChange={setToken} required />
        {why && (
          <p class="notice bad" role="alert">
            {why}
          </p>
        )}
        <Submit>Sign in</Submit>
      </Form>
      <Theme />
    </main>
  );
}
