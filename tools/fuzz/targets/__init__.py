"""The fuzz targets, by the names that the command takes."""

from fuzz.target import Target
from fuzz.targets import (
    archives,
    bundles,
    checkpoints,
    envelopes,
    json_text,
    packed_files,
    pointers,
    results,
    yaml_files,
)

TARGETS: dict[str, Target] = {
    "envelope": envelopes.LINES,
    "payload": envelopes.PAYLOADS,
    "checkpoint": checkpoints.CHECKPOINTS,
    "proof": checkpoints.PROOFS,
    "bundle": bundles.TAMPERED,
    "forged-bundle": bundles.FORGED,
    "parts": packed_files.PARTS,
    "long-texts": packed_files.LONG_TEXTS,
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
