// Bundles a script for a browser, with the client's sources. An import of Node's would fail it.
import { build } from "esbuild";

const [sources, entry, outfile] = process.argv.slice(2);
await build({
  entryPoints: [entry],
  outfile,
  bundle: true,
  format: "esm",
  platform: "browser",
  nodePaths: ["node_modules"],
  alias: {
    "turnkeep-client/browser": `${sources}/browser.ts`,
    "turnkeep-client/v1": `${sources}/gen/v1.ts`,
  },
});
