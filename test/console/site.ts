// One deployment, one identity provider and one browser, for every test of the console.

import axe from "axe-core";
import type { BrowserContextOptions, Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { freePort } from "../../cli/dev/servers/free-port.ts";
import { authSettings } from "../../libs/shared/auth/settings.ts";
import { signToken } from "../../libs/shared/auth/sign.ts";
import { launchChromium } from "../../scripts/chromium.ts";
import type { Config } from "../../sdk/index.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { buildDist } from "../support/build.ts";
import { afterFile } from "../support/cleanup.ts";
import { needDebianPackages } from "../support/debian-packages.ts";
import { startProvider } from "./provider.ts";

export async function openSite(kinds: Config["kinds"]) {
  await needDebianPackages("chromium-headless-shell");
  await buildDist();
  const port = await freePort();
  const origin = `http://127.0.0.1:${port}`;
  const provider = await startProvider(`${origin}/console/`);
  const deployment = await prepareDeployment(
    { kinds, auth: { operators: provider.operators } },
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

  return { ...deployment, origin, provider, tokenFor, visit };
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
