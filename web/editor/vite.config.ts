import { defineConfig } from "vite";

export default defineConfig({
  // Lit's build for Node also runs in a browser, and stands in for the DOM where there is none. So the one file can be
  // imported by a page that is rendered on a server.
  resolve: { conditions: ["tenure-source", "node", "module", "production"] },
  build: {
    lib: { entry: "index.ts", formats: ["es"], fileName: "index" },
    outDir: "../../dist/web/editor",
    emptyOutDir: true,
    // Library mode keeps white space for the sake of bundlers, and this file is also served as it is.
    rolldownOptions: { output: { minify: true, comments: { legal: true, annotation: false, jsdoc: false } } },
  },
});
