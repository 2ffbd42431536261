import { createServer } from "node:http";
import type { Page } from "playwright-core";
import { listen } from "../../libs/shared/rpc/listen.ts";
import { launchChromium } from "../../scripts/chromium.ts";
import { type Config, defineConfig } from "../../sdk/index.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { afterFile } from "../support/cleanup.ts";
import { needDebianPackages } from "../support/debian-packages.ts";
import { buildEditor } from "./build.ts";

const config = defineConfig({
  kinds: { billing: { minIntervalSeconds: 3600 } },
  calendars: { us: { holidays: ["2029-12-25", "2030-05-27", "2030-05-31", "2039-12-26"] } },
});

export interface Opening {
  /** Of the element. An object is given as JSON. */
  attributes?: Record<string, string | object | undefined>;
  /** In place of the form. */
  body?: string;
  browser?: Parameters<Awaited<ReturnType<typeof launchChromium>>["newPage"]>[0];
}

/** A deployment at noon on Friday 1 March 2030, and a site on another origin whose pages have a strict policy. */
export async function startSite(files: Record<string, string> = {}, moreKinds: Config["kinds"] = {}) {
  await needDebianPackages("chromium-headless-shell");
  files["/editor.js"] = await buildEditor();
  files["/page.css"] =
    ":root { color-scheme: light dark; background: Canvas; font: 15px system-ui } body { margin: 16px }";
  let policy = "";
  const site = createServer((request, response) => {
    const path = request.url ?? "";
    const type = { js: "text/javascript", css: "text/css" }[path.split(".")[1]] ?? "text/html; charset=utf-8";
    response.writeHead(200, { "content-type": type, "content-security-policy": policy }).end(files[path]);
  });
  const origin = `http://127.0.0.1:${await listen(site, { host: "127.0.0.1", port: 0 }, "the test")}`;

  const deployment = await prepareDeployment(
    { ...config, kinds: { ...config.kinds, ...moreKinds } },
    { TENURE_ALLOWED_ORIGINS: origin },
  );
  await deployment.setClock("2030-03-01T12:00:00Z");
  const scheduler = await deployment.startScheduler();
  const token = await deployment.userToken("ada", ["billing.read", "billing.create"]);
  policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src http://127.0.0.1:*";

  const browser = await launchChromium();
  afterFile("clients", async () => {
    await browser.close();
    site.close();
  });

  /** Uncaught errors, and breaches of the policy. */
  const complaints: string[] = [];
  const pages = new Map<string, Page>();

  async function open({ attributes, body, browser: options }: Opening = {}) {
    const given = Object.entries({ url: scheduler.url, token, kind: "billing", ...attributes })
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)])
      .map(([name, text]) => `${name}="${text.replaceAll("&", "&amp;").replaceAll('"', "&quot;")}"`);
    const form = `<form><label for="when">When</label>
      <tenure-schedule-editor id="when" name="recurrence" ${given.join(" ")}></tenure-schedule-editor>
      <button>Save</button> <button type="reset">Reset</button></form><script type="module" src="/editor.js"></script>`;
    files["/"] =
      `<!doctype html><html lang="en"><title>Billing</title><meta name="viewport" content="width=device-width">
      <link rel="stylesheet" href="/page.css"><main>${body ?? form}</main>`;

    // A new page costs far more than a new document.
    const key = JSON.stringify(options ?? {});
    let page = pages.get(key);
    if (page === undefined) {
      page = await browser.newPage({ locale: "en-GB", timezoneId: "UTC", ...options });
      page.setDefaultTimeout(45_000);
      page.on("pageerror", (error) => complaints.push(error.message));
      page.on(
        "console",
        (message) => /Content Security Policy/.test(message.text()) && complaints.push(message.text()),
      );
      pages.set(key, page);
    }
    await page.emulateMedia({ colorScheme: "light" });
    await page.goto(origin);
    return driverOf(page);
  }

  return { ...deployment, scheduler, token, files, complaints, open };
}

export type Editor = ReturnType<typeof driverOf>;

/** Finds controls as a person does, by their names. */
function driverOf(page: Page) {
  const element = page.locator("tenure-schedule-editor");
  const control = (name: string) => element.getByLabel(name, { exact: true });
  const reaches = (status: string) => page.locator(`tenure-schedule-editor:state(${status})`).waitFor();
  return {
    page,
    element,
    control,
    reaches,
    choose: (name: string, label: string) => control(name).selectOption({ label }),
    press: (name: string) => element.getByRole("button", { name, exact: true }).click(),
    /** What the form would submit now. */
    submitted: () => page.evaluate(() => new FormData(document.forms[0]).get("recurrence") as string | null),
    async value() {
      await reaches("valid");
      return JSON.parse(await element.evaluate((editor: any) => editor.value));
    },
    async runs() {
      await reaches("valid");
      return element.locator("li time").evaluateAll((all) => all.map((each: any) => each.dateTime.slice(0, 16)));
    },
    /** The dates in the rows of exceptions. */
    async exceptions() {
      await reaches("valid");
      const inputs = await element.locator("#exclusions input[type=date]").all();
      return Promise.all(inputs.map((input) => input.inputValue()));
    },
    /** The text that describes a control that is marked as wrong. */
    async errorOf(name: string) {
      await reaches("invalid");
      const id = await control(name).and(page.locator("[aria-invalid=true]")).getAttribute("aria-describedby");
      return element.locator(`#${id} .error p`).first().innerText();
    },
  };
}
