import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { afterAll, expect, test } from "vitest";
import { listen } from "../../libs/shared/rpc/listen.ts";
import { launchChromium } from "../../scripts/chromium.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { needDebianPackages } from "../support/debian-packages.ts";

await needDebianPackages("chromium-headless-shell");

// For the browser platform, any import of a Node module fails the build.
const { outputFiles } = await build({
  entryPoints: [fileURLToPath(new URL("fixtures/page.ts", import.meta.url))],
  bundle: true,
  write: false,
  format: "esm",
  platform: "browser",
  conditions: ["tenure-source"],
});
const site = createServer((request, response) => {
  if (request.url === "/page.js")
    response.writeHead(200, { "content-type": "text/javascript" }).end(outputFiles[0]!.text);
  else
    response
      .writeHead(200, { "content-type": "text/html" })
      .end('<output></output><script type="module" src="/page.js"></script>');
});
const origin = `http://127.0.0.1:${await listen(site, { host: "127.0.0.1", port: 0 }, "the test")}`;
const browser = await launchChromium();
afterAll(async () => {
  await browser.close();
  site.close();
});

const deployment = await prepareDeployment({});
const token = await deployment.userToken("user-1", []);

async function previewInPage(allowedOrigins: string, rrule: string): Promise<string> {
  const { url } = await deployment.startScheduler({ TENURE_ALLOWED_ORIGINS: allowedOrigins });
  const page = await browser.newPage();
  await page.goto(`${origin}/#${new URLSearchParams({ url, token, rrule })}`);
  const text = await page.locator("output:not(:empty)").innerText();
  await page.close();
  return text;
}

const lastWeekday = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1";

test("a page of an allowed origin previews a rule", async () => {
  expect(await previewInPage(`https://app.example, ${origin}`, lastWeekday)).toBe(
    "Every month on the last weekday at 17:00 (UTC), from 31 January 2090: 2090-01-31T17:00:00",
  );
});

test("the page can read which field an error is about", async () => {
  expect(await previewInPage(origin, "FREQ=OFTEN")).toBe("refused: recurrence.rrule");
});

test.each([
  ["by default", ""],
  ["from another origin", "https://app.example"],
])("no page gets an answer %s", async (_, allowed) => {
  expect(await previewInPage(allowed, lastWeekday)).toBe("refused: no answer");
});
