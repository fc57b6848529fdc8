"""Lists the scenarios, one for each kind of file that must last."""

from faults.power.scenario import Scenario
from faults.power.scenarios import content, exports, keys, ledger, runner

SCENARIOS: dict[str, Scenario] = {
    "content": content.BLOBS,
    "erasure-journal": content.JOURNAL,
    "keys": keys.KEYS,
    "runner": runner.MEMORY,
    "runtime-cache": runner.RUNTIME_CACHE,
    "bundle": exports.bundle("bundle"),
    "zipped-bundle": exports.bundle("bundle.zip"),
    "log": exports.LOG,
    "trust": exports.TRUST,
    "ledger": ledger.LEDGER,
}
