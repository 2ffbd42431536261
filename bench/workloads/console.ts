import assert from "node:assert/strict";
import { launchChromium } from "../../scripts/chromium.ts";
import { createOperatorClient, RunStatus } from "../../sdk/client.ts";
import { Rig } from "../harness/servers.ts";
import { median } from "../harness/statistics.ts";
import { machineToken } from "../harness/tenure.ts";
import { deployWithHistory } from "./operator.ts";

/** Times each screen of the console on the database of `operatorReads`. */
export async function consoleScreens(count: number): Promise<Record<string, number>> {
  await using rig = new Rig();
  const { url } = await deployWithHistory(rig, count);
  return await timeScreens(url, await machineToken());
}

/**
 * Loads each screen's address in Chromium, as a reload does: the files are cached, and no answer is. Returns the median of
 * five loads, in milliseconds from the start of the navigation until what the screen is for has been drawn.
 */
export async function timeScreens(url: string, token: string): Promise<Record<string, number>> {
  const operator = createOperatorClient({ url, token });
  const [run] = (await operator.searchRuns({ filter: { statuses: [RunStatus.FAILED] } })).runs;
  const [cause] = (await operator.groupFailures({})).causes;
  assert.ok(run && cause);
  const { workspaceId: workspace, scheduleId, id } = run;
  const rows = "tbody tr";
  const screens: Record<string, [view: string, ...selectors: string[]]> = {
    "overview, kinds": ["", rows],
    "overview, charts": ["", rows, ".charts > :first-child .recharts-bar", ".charts > :last-child .recharts-bar"],
    "failed runs": ["runs", rows, ".causes a"],
    "runs of a cause": [`runs?${new URLSearchParams({ kind: cause.kind, cause: cause.text }).toString()}`, rows],
    "succeeded runs": ["runs?status=succeeded", rows],
    "one run": [`run?workspace=${workspace}&id=${id}`, ".attempts li"],
    schedules: ["schedules", rows],
    "paused schedules": ["schedules?state=paused", rows],
    "one schedule": [`schedule?workspace=${workspace}&id=${scheduleId}`, ".timeline li", ".day .mark"],
    workspaces: ["workspaces", rows],
    "one workspace": [
      `workspace?id=${workspace}`,
      rows,
      ".causes a",
      ".charts > :first-child .recharts-bar",
      ".charts > :last-child .recharts-bar",
    ],
    "dead letters": ["dead-letters", ".empty"],
    "action log": ["actions", ".empty"],
  };

  await using browser = await launchChromium();
  const page = await browser.newPage({ viewport: { width: 1360, height: 940 } });
  await page.goto(`${url}/console/actions#token=${token}`);
  await page.locator(".empty").waitFor();
  const medians: Record<string, number> = {};
  for (const [name, [view, ...selectors]] of Object.entries(screens)) {
    const times: number[] = [];
    while (times.length < 5) {
      await page.goto(`${url}/console/${view}`, { waitUntil: "commit" });
      const drawn = `new Promise((resolve, reject) => requestAnimationFrame(function look() {
        if (document.querySelector("[role=alert]") || performance.now() > 30000) reject(new Error(document.body.innerText));
        else if (${JSON.stringify(selectors)}.every((each) => document.querySelector(each))) setTimeout(() => resolve(performance.now()));
        else requestAnimationFrame(look);
      }))`;
      times.push(await page.evaluate<number>(drawn));
      // What the screen still had to ask for must not slow the next load.
      await page.locator(".skeleton").first().waitFor({ state: "detached" });
    }
    medians[name] = median(times);
  }
  return medians;
}
