// Makes docs/console.png: the console's overview, on the example as `npm start` first runs it. It needs Chromium on PATH.

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { consoleLink, startDevStack } from "../cli/dev/stack.ts";
import { launchChromium } from "./chromium.ts";

const inCheckout = (path: string): string => fileURLToPath(new URL(`../${path}`, import.meta.url));
process.env.TENURE_CONFIG = inCheckout("examples/tenure.config.ts");

await using cleanUp = new AsyncDisposableStack();
const folder = cleanUp.adopt(await mkdtemp(join(tmpdir(), "tenure-")), (path) => rm(path, { recursive: true }));
const stack = cleanUp.use(await startDevStack(join(folder, "data"), { sql: [], seed: inCheckout("examples/seed.ts") }));
const browser = cleanUp.use(await launchChromium());
const page = await browser.newPage({ viewport: { width: 1360, height: 940 }, deviceScaleFactor: 2, timezoneId: "UTC" });
await page.goto(consoleLink(stack.variables));
for (const name of ["Runs by outcome", "Runs that will be due"])
  await page.getByRole("application", { name }).waitFor();
await page.evaluate("document.fonts.ready");
await page.screenshot({ path: inCheckout("docs/console.png") });
