// Writes the page, its script, its styles and their licences into the folder that is named.
import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { basename, extname, join } from "node:path";
import { build } from "esbuild";

const folder = process.argv[2];
const { dependencies } = JSON.parse(await readFile("package.json", "utf8"));

const { outputFiles, metafile } = await build({
  entryPoints: { main: "src/main.tsx", style: "src/styles/all.css", icon: "src/icon.svg" },
  entryNames: "[name]-[hash]",
  outdir: folder,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox120", "safari17.5"],
  loader: { ".svg": "copy" },
  tsconfigRaw: { compilerOptions: { jsx: "react-jsx", jsxImportSource: "preact" } },
  alias: {
    // The client's sources then use these packages too, whether or not it has its own copies.
    ...Object.fromEntries(Object.keys(dependencies).map((name) => [name, name])),
    "turnkeep-client/browser": "../typescript/src/browser.ts",
    "turnkeep-client/v1": "../typescript/src/gen/v1.ts",
    react: "preact/compat",
    "react-dom": "preact/compat",
  },
  metafile: true,
  write: false,
});

async function licences() {
  const roots = Object.keys(metafile.inputs).map((path) =>
    path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/),
  );
  const notices = [];
  for (const root of new Set(roots.filter(Boolean).map(([root]) => root))) {
    const { name, version, license } = JSON.parse(await readFile(join(root, "package.json")));
    const file = (await readdir(root)).find((each) => /^licen[cs]e/i.test(each));
    const text = file ? await readFile(join(root, file), "utf8") : "";
    notices.push(`${name} ${version} (${license})\n\n${text}`);
  }
  return notices.sort().join("\n\n");
}

await rm(folder, { recursive: true, force: true });
await mkdir(folder, { recursive: true });
await writeFile(join(folder, "licences.txt"), await licences());
let page = await readFile("src/index.html", "utf8");
for (const { path, contents } of outputFiles) {
  await writeFile(path, contents);
  page = page.replace(`{${extname(path).slice(1)}}`, basename(path));
}
await writeFile(join(folder, "index.html"), page); // Last, since it says that the build is whole.
