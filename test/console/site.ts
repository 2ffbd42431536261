// One deployment, one identity provider and one browser, for every test of the console.

import { execFile } from "node:child_process";
import { createServer } from "node:http";
import { promisify } from "node:util";
import axe from "axe-core";
import Provider from "oidc-provider";
import type { BrowserContextOptions, Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { freePort } from "../../cli/dev/servers/free-port.ts";
import { authSettings } from "../../libs/shared/auth/settings.ts";
import { signToken } from "../../libs/shared/auth/sign.ts";
import { listen } from "../../libs/shared/rpc/listen.ts";
import { launchChromium } from "../../scripts/chromium.ts";
import type { Config } from "../../sdk/index.ts";
import { checkout } from "../packaging/project.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { afterFile } from "../support/cleanup.ts";
import { needDebianPackages } from "../support/debian-packages.ts";

/** A certified OpenID Connect provider that demands PKCE. Any name signs in, and is also its account's only group. */
async function startProvider(redirectUri: string): Promise<string> {
  const server = createServer();
  const issuer = `http://127.0.0.1:${await listen(server, { host: "127.0.0.1", port: 0 }, "the test")}`;
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "tenure-console",
        token_endpoint_auth_method: "none",
        redirect_uris: [redirectUri],
        grant_types: ["authorization_code", "refresh_token"],
      },
    ],
    pkce: { required: () => true },
    ttl: { AccessToken: 3600, Grant: 3600, IdToken: 3600, Interaction: 3600, RefreshToken: 3600, Session: 3600 },
    issueRefreshToken: () => true,
    conformIdTokenClaims: false,
    claims: { email: ["email"], profile: ["groups"] },
    findAccount: (_: unknown, sub: string) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@example.com`, groups: [sub] }),
    }),
  });
  server.on("request", provider.callback());
  afterFile("clients", async () => server.close().closeAllConnections());
  return issuer;
}

export async function openSite(kinds: Config["kinds"]) {
  await needDebianPackages("chromium");
  await promisify(execFile)("vite", ["build", "web/console"], {
    cwd: checkout,
    env: { ...process.env, NODE_ENV: "production" },
  });
  const port = await freePort();
  const origin = `http://127.0.0.1:${port}`;
  const issuer = await startProvider(`${origin}/console/`);
  const roles = { "on-call": "operator", support: "viewer" } as const;
  const map = ({ email, groups }: any) =>
    groups[0] in roles ? { subject: email, role: roles[groups[0] as "support"] } : undefined;
  const deployment = await prepareDeployment(
    { kinds, auth: { operators: { issuer, clientId: "tenure-console", map } } },
    { TENURE_PORT: String(port) },
  );
  const browser = await launchChromium();
  afterFile("clients", () => browser.close());

  const tokenFor = (scope: string, seconds = 3600) =>
    signToken(authSettings.parse(deployment.env), { type: "machine", subject: "ada", scopes: [scope] }, seconds);

  /**
   * Opens a view in a new browser profile, signed in by a link unless `scope` is null. The test then fails if the console
   * throws, breaks its content security policy, asks another origin for anything, or puts a token in an address.
   */
  async function visit(view: string, scope: string | null = "tenure.operator", options: BrowserContextOptions = {}) {
    const context = await browser.newContext({
      timezoneId: "America/New_York",
      viewport: { width: 1280, height: 900 },
      ...options,
    });
    const page = await context.newPage();
    page.setDefaultTimeout(45_000);
    const faults: string[] = [];
    const isInConsole = () => page.url().startsWith(origin);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
    page.on(
      "console",
      (line) => /Content Security Policy|Trusted/i.test(line.text()) && isInConsole() && faults.push(line.text()),
    );
    page.on("request", (request) => {
      const [url] = request.url().split("#");
      const isForeign = isInConsole() && !request.isNavigationRequest() && !url.startsWith(origin);
      if (isForeign || url.includes("eyJ")) faults.push(url);
    });
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    await page.goto(`${origin}/console/${view}${scope ? `#token=${await tokenFor(scope)}` : ""}`);
    return page;
  }

  return { ...deployment, origin, tokenFor, visit };
}

/** What axe finds that is serious or critical. */
export async function barriersOf(page: Page): Promise<string[]> {
  await page.evaluate(
    `window.axe ?? (() => { ${axe.source} })(), Promise.all(document.getAnimations().map((each) => each.cancel()))`,
  );
  const { violations } = (await page.evaluate("axe.run({ resultTypes: ['violations'] })")) as axe.AxeResults;
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map(({ html, failureSummary }) => `${id}: ${html} ${failureSummary}`));
}

/** Lets the next call of an RPC that changes something reach the scheduler, and loses its answer. */
export async function loseNextAnswer(page: Page, rpc: string): Promise<void> {
  await page.route(
    `**/${rpc}`,
    async (route) => {
      await route.fetch();
      await route.abort();
    },
    { times: 1 },
  );
}
