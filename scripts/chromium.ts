import { execFileSync } from "node:child_process";
import { type Browser, chromium } from "playwright-core";

/**
 * The Chromium on PATH, without a window, and able to reach only 127.0.0.1. Its headless shell is the same engine without
 * the browser around it, and opens a page in a fifth of the time.
 */
export function launchChromium(): Promise<Browser> {
  return chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium-headless-shell || command -v chromium"], {
      encoding: "utf8",
    }).trim(),
    // The order of a date field's parts follows this, and not a page's locale.
    env: { ...process.env, LANGUAGE: "en_US" },
    args: [
      "--disable-background-networking",
      "--disable-component-update",
      "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    ],
  });
}
