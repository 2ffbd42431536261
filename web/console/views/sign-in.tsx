import { useQuery } from "@connectrpc/connect-query";
import { type ReactNode, useState } from "react";
import { Button, Form } from "react-aria-components";
import { SignInService } from "tenure/client";
import { refreshMs } from "../api.ts";
import mark from "../mark.svg";
import { Field } from "../parts/controls.tsx";
import { Notice } from "../parts/layout.tsx";
import { leaveForProvider, signInFault, signInWithToken } from "../session.ts";
import { useStored } from "../stored.ts";
import { explain } from "../words.ts";

export function SignIn(): ReactNode {
  const [token, setToken] = useState("");
  const { data, error } = useQuery(
    SignInService.method.getSignIn,
    {},
    { refetchInterval: ({ state }) => (state.error ? refreshMs : false) },
  );
  const fault = useStored(signInFault) ?? (error && explain(error));
  const report = (thrown: unknown): void => signInFault.set(explain(thrown));
  const provider = data?.authorizationUrl;
  return (
    <main className="sign-in">
      <title>Sign in · Tenure</title>
      <img src={mark} alt="" />
      <h1>Sign in to Tenure</h1>
      <p className="summary">The console for operators, across every workspace.</p>
      <div className="card">
        {fault && (
          <Notice tone="bad" role="alert">
            {fault}
          </Notice>
        )}
        {provider && (
          <>
            <Button className="button primary" onPress={() => void leaveForProvider(provider).catch(report)}>
              Continue with {new URL(provider).hostname}
            </Button>
            <p className="or">or</p>
          </>
        )}
        <Form
          onSubmit={(event) => {
            event.preventDefault();
            signInWithToken(token).catch(report);
          }}
        >
          <Field label="Operator token" type="password" autoComplete="off" value={token} onChange={setToken} />
          <Button className={provider ? "button" : "button primary"} type="submit">
            Sign in with the token
          </Button>
        </Form>
      </div>
      <p className="faint">
        To make a token, run <code>tenure token --operator</code>.
      </p>
    </main>
  );
}
