import { fileURLToPath } from "node:url";
import { build } from "vite";

/** The file that the package ships. */
export async function buildEditor(): Promise<string> {
  const root = fileURLToPath(new URL("../../web/editor", import.meta.url));
  const built: any = await build({ root, logLevel: "warn", build: { write: false } });
  return built[0].output[0].code;
}
