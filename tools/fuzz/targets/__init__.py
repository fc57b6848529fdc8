"""Every target, by the name that the command takes."""

from fuzz.target import Target
from fuzz.targets import archives, bundles, envelopes, json_text, notes, pointers, results, yaml_files

TARGETS: dict[str, Target] = {
    "envelope": envelopes.LINES,
    "payload": envelopes.PAYLOADS,
    "checkpoint": notes.CHECKPOINTS,
    "proof": notes.PROOFS,
    "bundle": bundles.TAMPERED,
    "forged-bundle": bundles.FORGED,
    "tar": archives.TARS,
    "promptfoo": results.PROMPTFOO,
    "promptfoo-lines": results.PROMPTFOO_LINES,
    "deepeval": results.DEEPEVAL,
    "inspect": results.INSPECT,
    "inspect-eval": results.INSPECT_ARCHIVES,
    "table": results.TABLES,
    "json-stream": json_text.STREAMS,
    "pointer": pointers.POINTERS,
    "yaml": yaml_files.FILES,
}
