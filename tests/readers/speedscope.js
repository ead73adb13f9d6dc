// Usage: node speedscope.js RELEASE_DIRECTORY FILE
// Prints, as JSON, the self and total weight that speedscope's importer gives each function.
//
// speedscope is published only as a bundle that starts its page. That last step is replaced here
// with one that hands out the importer, and a stand-in absorbs what is asked of the browser.
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const [directory, file] = process.argv.slice(2);
const bundle = fs.readdirSync(directory).find((name) => /^speedscope-.*\.js$/.test(name));
const source = fs.readFileSync(path.join(directory, bundle), "utf8");
const importer = source.match(/\(await (\w+)\)\.importProfilesFromArrayBuffer/)[1];
const start = source.lastIndexOf("console.log(`speedscope v");

const absent = ["then", "Long", "dcodeIO"];
const anything = new Proxy(function () {}, {
  get: (_, key) =>
    key === Symbol.toPrimitive ? () => "" : absent.includes(key) ? undefined : anything,
  apply: () => anything,
  construct: () => anything,
});
const quiet = { log() {}, warn() {}, error: console.error };
const context = {
  window: anything, document: anything, navigator: anything, localStorage: anything,
  self: anything, matchMedia: anything, console: quiet, TextDecoder, TextEncoder, setTimeout,
  Uint8Array, ArrayBuffer,
};

async function main() {
  vm.runInNewContext(`${source.slice(0, start)}globalThis.importer=${importer};})();`, context);
  const bytes = new Uint8Array(fs.readFileSync(file));
  const module = await context.importer;
  const group = await module.importProfilesFromArrayBuffer(path.basename(file), bytes.buffer);
  const weights = {};
  for (const profile of group.profiles) {
    profile.forEachFrame((frame) => {
      weights[frame.name] ??= [0, 0];
      weights[frame.name][0] += frame.getSelfWeight();
      weights[frame.name][1] += frame.getTotalWeight();
    });
  }
  console.log(JSON.stringify(weights));
}

main();
