// `node build.js ENTRY COMPONENT`, in a plugin's folder, as `walmask plugin build` runs it. Problems are printed as
// `file:line:column: message`.

import { readFile, writeFile } from "node:fs/promises";
import { isBuiltin, SourceMap } from "node:module";
import { basename, dirname, join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

import { componentize } from "@bytecodealliance/componentize-js";
import { build } from "esbuild";

/** @import { Message } from "esbuild" */

const [entry, output] = process.argv.slice(2);
const folder = dirname(fileURLToPath(import.meta.url));
const sdk = basename(folder);
const BUNDLE = "walmask-bundle.js";

/** @type {(message: Message, level?: string) => void} */
function show({ location, text }, level = "") {
  const missing = /^Could not resolve "([^.].*)"/.exec(text)?.[1];
  const hint = isBuiltin(missing ?? "")
    ? "a mask has none of Node's modules, so use a package that works in a browser"
    : "install it with `npm install`";
  const place = location ? `${location.file}:${location.line}:${location.column + 1}: ` : "";
  console.error(`${place}${level}${text}${missing ? `: ${hint}` : ""}`);
}

/** Gives one module with all that the plugin imports, and for each of its lines, the author's own that it came from. */
async function bundle() {
  const contents = `import "./${sdk}/sandbox.js"; import "./${entry}"; export { masks } from "./${sdk}/guest.js";`;
  const { outputFiles, warnings } = await build({
    stdin: { contents, resolveDir: "." },
    alias: { "walmask-sdk": `./${sdk}/index.js` },
    bundle: true,
    conditions: ["walmask", "module"],
    external: ["walmask:*"],
    format: "esm",
    logLevel: "silent",
    outfile: BUNDLE,
    platform: "browser",
    sourcemap: "external",
    target: "es2024",
    write: false,
  }).catch((/** @type {{ errors?: Message[] }} */ failure) => {
    if (!failure.errors) throw failure;
    failure.errors.forEach((error) => show(error));
    process.exit(1);
  });
  warnings.forEach((warning) => show(warning, "warning: "));
  const [code, map] = [".js", ".map"].map((ending) => outputFiles.find(({ path }) => path.endsWith(ending))?.text ?? "");
  const sourceMap = new SourceMap(JSON.parse(map));
  /** @type {Record<number, string>} */
  const places = {};
  code.split("\n").forEach((line, index) => {
    const found = sourceMap.findEntry(index, line.length);
    if (!("originalSource" in found) || !found.originalSource || found.generatedLine !== index) return;
    const file = found.originalSource;
    if (!file.includes("node_modules/") && !file.startsWith(`${sdk}/`) && file !== "<stdin>") {
      places[index + 1] = `${file}:${found.originalLine + 1}`;
    }
  });
  return { code, places };
}

const { code, places } = await bundle();
const sourcePath = join(dirname(output), BUNDLE);
await writeFile(sourcePath, `${code}\nglobalThis.walmaskPlaces = ${JSON.stringify(places)};\n`);
try {
  const witWorld = await readFile(join(folder, "plugin.wit"), "utf8");
  // Its `witPath` fails on Node 20.
  const { component } = await componentize({ sourcePath, witWorld, disableFeatures: ["fetch-event"] });
  await writeFile(output, component);
} catch (error) {
  // The plugin's top level threw. The engine's report names lines of the bundle.
  const report = error instanceof Error ? error.message : String(error);
  const frames = [...report.matchAll(new RegExp(`${BUNDLE}:(\\d+):\\d+`, "g"))];
  const place = frames.map(([, line]) => places[+line]).find(Boolean);
  const exception = /^.*\b(\w*Error: .*)$/m.exec(report)?.[1];
  console.error(place && exception ? `${place}:1: ${exception}` : report);
  process.exit(1);
}
