// Watches a Promptfoo run from inside, for what its result file cannot show. Node loads it with `--import`.
//
// Each assertion's result gets a note in `metadata.evalledger`, and is otherwise left as Promptfoo made it:
//   fault     why its grader gave no grade
//   answered  true once a judge, an embedding model, a classifier or a webhook has given a usable reply
//   passed    the verdict that a weight of 0 overwrites, or null where a judge gave only a score
// Each test gets the name of its scoring function, or null, in `evalledgerScoringFunction`.
//
// The file named by EVALLEDGER_REPORT says whether the graders were watched, and how many rows a whole run has.

import { AsyncLocalStorage } from "node:async_hooks";
import { spawnSync } from "node:child_process";
import { appendFileSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { register } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";

const REPORT = process.env.EVALLEDGER_REPORT;
const IS_ONLY_COUNTING = Boolean(process.env.EVALLEDGER_ONLY_COUNT);
// The suite's own child processes may inherit `--import`, and must not write the report.
delete process.env.EVALLEDGER_REPORT;

const NO_VERDICT = "the grader's reply has no verdict";
const grading = new AsyncLocalStorage();

function noteReply(fault) {
  const note = grading.getStore()?.note;
  if (note && fault) note.fault ??= String(fault).slice(0, 1000);
  else if (note) note.answered = true;
}

// Graders

const isVerdict = (value) => /^(true|yes|pass|y|false|no|fail|n)$/i.test(String(value));
const isScore = (value) => ["number", "string"].includes(typeof value) && Number.isFinite(Number.parseFloat(value));
let extractJsonObjects;

function firstObject(output) {
  return (typeof output === "string" ? extractJsonObjects(output)[0] : output) ?? {};
}

// Promptfoo takes a missing `pass` for true. A score alone decides only against the assertion's threshold.
function faultOfRubric(output) {
  const { pass, score } = firstObject(output);
  if (isVerdict(pass)) return undefined;
  if (pass != null || !isScore(score)) return NO_VERDICT;
  const current = grading.getStore();
  if (current.assertion.threshold == null) current.note.passed = null;
  return undefined;
}

function faultOfSearch(output) {
  const hasVerdict = typeof firstObject(output).pass === "boolean" || /"pass": ?(true|false)/i.test(output);
  return hasVerdict ? undefined : NO_VERDICT;
}

function faultOfStatements(output) {
  return /verdict: (yes|no)|final verdict for each statement in order:.*\b(yes|no)\b/is.test(output)
    ? undefined
    : NO_VERDICT;
}

// By the label of the call. The result file shows it when a reply to any other cannot be read.
const REPLIES = {
  "llm-rubric": faultOfRubric,
  "agent-rubric": faultOfRubric,
  "trajectory:goal-success": faultOfRubric,
  "search-rubric": faultOfSearch,
  "context-faithfulness-nli": faultOfStatements,
};

const HAS_AN_ANSWER = {
  callEmbeddingApi: (reply) => reply.embedding?.some(Boolean),
  callSimilarityApi: (reply) => Number.isFinite(reply.similarity),
  callClassificationApi: (reply) => Object.values(reply.classification ?? {}).some(Number.isFinite),
  callModerationApi: (reply) => Array.isArray(reply.flags),
};

function watchedProvider(provider) {
  return new Proxy(provider, {
    get(target, name) {
      const member = target[name];
      if (typeof member !== "function" || name === "constructor") return member;
      if (!Object.hasOwn(HAS_AN_ANSWER, name)) return member.bind(target);
      return async (...given) => {
        const reply = await member.apply(target, given);
        noteReply(reply.error || (HAS_AN_ANSWER[name](reply) ? undefined : NO_VERDICT));
        return reply;
      };
    },
  });
}

const GRADER_WRAPPERS = {
  runAssertion: (original) => async (given) => {
    const { assertion } = given;
    const note = {};
    const isWeightless = assertion.weight === 0 && !assertion.type.includes("promptfoo:redteam:");
    const asked = isWeightless ? { ...given, assertion: { ...assertion, weight: undefined } } : given;
    let result = await grading.run({ assertion, note }, () => original(asked));
    if (isWeightless) {
      if (note.passed !== null) note.passed = result.pass;
      result = { ...result, pass: true, assertion: { ...(result.assertion ?? assertion), weight: 0 } };
    }
    return { ...result, metadata: { ...result.metadata, evalledger: note } };
  },

  callProviderWithContext: (original) => async (provider, prompt, label, ...rest) => {
    const reply = await original(provider, prompt, label, ...rest);
    // The second only words a grade that is already made.
    if (grading.getStore() && label !== "conversation-relevance-reason") {
      noteReply(reply.error || (reply.output ? REPLIES[label]?.(reply.output) : NO_VERDICT));
    }
    return reply;
  },

  getAndCheckProvider: (original) => async (type, ...rest) => {
    const provider = await original(type, ...rest);
    return type === "text" ? provider : watchedProvider(provider);
  },

  fetchWithRetries: (original) => async (...given) => {
    const response = await original(...given);
    if (grading.getStore()?.assertion.type.endsWith("webhook") && response.ok) {
      const reply = await response.clone().json().catch(() => undefined);
      noteReply(typeof reply?.pass === "boolean" ? undefined : NO_VERDICT);
    }
    return response;
  },

  runPython: (original) => async (...given) => {
    try {
      return await original(...given);
    } catch (error) {
      noteReply(error);
      throw error;
    }
  },

  extractJsonObjects: (original) => {
    extractJsonObjects = original;
    return original;
  },
};

// Progress

function noteProgress(line) {
  try {
    appendFileSync(process.env.EVALLEDGER_PROGRESS, `${line}\n`);
  } catch {
    // It is only shown, so it must not fail the run.
  }
}

const countingSteps = (original) => async (...given) => {
  const rows = await original(...given);
  noteProgress("done");
  return rows;
};

// The plan

let wasFiltered = false;
let planned;

// `itemsOf` finds the whole list in the filter's arguments.
function watchedFilter(itemsOf) {
  return (original) => (...given) => {
    const whole = itemsOf(...given);
    if (IS_ONLY_COUNTING) return whole;
    const compare = (kept) => {
      wasFiltered ||= kept?.length < whole?.length;
      return kept;
    };
    const kept = original(...given);
    return kept instanceof Promise ? kept.then(compare) : compare(kept);
  };
}

// Starts Promptfoo again with its filters off, and stops it before it asks anything.
function countUnfiltered() {
  const folder = mkdtempSync(join(tmpdir(), "count-"));
  const report = join(folder, "report.json");
  const env = { ...process.env, EVALLEDGER_REPORT: report, EVALLEDGER_ONLY_COUNT: "1", PROMPTFOO_CONFIG_DIR: folder };
  const ended = spawnSync(process.execPath, [...process.execArgv, ...process.argv.slice(1)], { env, stdio: "ignore" });
  return ended.status === 0 ? JSON.parse(readFileSync(report, "utf8")).planned : null;
}

// Promptfoo replaces the name by the function, which it then leaves out of the result.
function nameScoringFunction(test, defaultTest) {
  const named = test.assertScoringFunction || defaultTest?.assertScoringFunction;
  test.evalledgerScoringFunction = named ? String(named) : null;
}

const PLAN_WRAPPERS = {
  filterTests: watchedFilter((suite) => suite.tests ?? []),
  filterByRange: watchedFilter((tests) => tests),
  filterPrompts: watchedFilter((prompts) => prompts),
  filterProviders: watchedFilter((providers) => providers),
  filterProviderConfigs: watchedFilter((providers) => providers),
  // `--providers` is a filter when it names fewer than the config has.
  resolveCliProvidersWithConfig: watchedFilter((named, configured) => configured),

  buildRunEvalOptions: (original) => async (given) => {
    given.tests.forEach((test) => nameScoringFunction(test, given.testSuite.defaultTest));
    const steps = await original(given);
    if (!IS_ONLY_COUNTING) noteProgress(`planned ${steps.length}`);
    // A suite's own code may start further evaluations.
    if (planned !== undefined) return steps;
    if (!areWrapped(PLAN_WRAPPERS)) planned = null;
    else if (!wasFiltered) planned = steps.length;
    // An extension may start servers or add tests, so it can be neither run twice nor left out.
    else planned = given.testSuite.extensions?.length ? null : countUnfiltered();
    writeReport();
    if (IS_ONLY_COUNTING) process.exit(0);
    return steps;
  },
};

// Providers

// Some providers, such as `openrouter:`, have their address written into them. Their calls go to the gateway instead.
function redirectFixedAddresses(variables) {
  const original = globalThis.fetch;
  const redirects = Object.entries(variables).map(([address, name]) => [address, process.env[name]]);
  globalThis.fetch = (resource, options) => {
    const url = resource instanceof Request ? resource.url : String(resource);
    const [address, gateway] = redirects.find(([fixed, given]) => given && url.startsWith(`${fixed}/`)) ?? [];
    if (!address) return original(resource, options);
    const moved = gateway + url.slice(address.length);
    // Promptfoo chose the dispatcher for the first address, and it leads to the proxy.
    const { dispatcher, ...direct } = options ?? {};
    return original(resource instanceof Request ? new Request(moved, resource) : moved, direct);
  };
}

redirectFixedAddresses(JSON.parse(process.env.EVALLEDGER_FIXED_ADDRESSES ?? "{}"));

// Attaching

const WRAPPERS = { ...GRADER_WRAPPERS, ...PLAN_WRAPPERS, runEvalInternal: countingSteps };
const wrapped = new Set();
const areWrapped = (wrappers) => Object.keys(wrappers).every((name) => wrapped.has(name));

function writeReport() {
  writeFileSync(REPORT, JSON.stringify({ watched: areWrapped(GRADER_WRAPPERS), planned: planned ?? null }));
}

if (REPORT) {
  globalThis.evalledgerWrap = (name, original) => {
    wrapped.add(name);
    return WRAPPERS[name](original);
  };
  process.on("exit", writeReport);
  register("./promptfoo_loader.mjs", import.meta.url, { data: Object.keys(WRAPPERS) });
}
