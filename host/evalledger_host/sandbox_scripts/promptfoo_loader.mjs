// Passes some of Promptfoo's own functions through the wrappers of promptfoo_hook.mjs, as Node loads its modules.
// A function's declaration is hoisted and can be assigned to, so one statement at the top of its module replaces it.

let names = [];

export function initialize(wanted) {
  names = wanted;
}

export async function load(url, context, nextLoad) {
  const loaded = await nextLoad(url, context);
  if (loaded.format !== "module" || !url.includes("/node_modules/promptfoo/dist/")) return loaded;
  const source = Buffer.from(loaded.source).toString().replace(/^#!.*/, "");
  const declared = names.filter((name) => new RegExp(`^(async )?function ${name}\\(`, "m").test(source));
  const statements = declared.map((name) => `${name} = globalThis.evalledgerWrap("${name}", ${name});`);
  return { ...loaded, source: statements.join("") + source };
}
