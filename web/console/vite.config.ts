import { defaultClientConditions, defineConfig } from "vite";

export default defineConfig({
  base: "/console/",
  resolve: { conditions: ["tenure-source", ...defaultClientConditions] },
  build: {
    outDir: "../../dist/web/console",
    emptyOutDir: true,
    cssTarget: ["chrome123", "firefox120", "safari17.5"],
    // One script, so that a page never asks a newer scheduler for a part of an older build.
    chunkSizeWarningLimit: 2000,
    // The content security policy allows no `data:` address.
    assetsInlineLimit: 0,
    license: { fileName: "licenses.md" },
    reportCompressedSize: false,
    // The libraries say "use client" for the sake of servers that render React.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
});
