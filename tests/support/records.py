"""Reads a run's events, artifacts and counts from its bundle or a command's output."""

from pathlib import Path

from tests.support.streams import payload_of


def event_bodies(kind, bundle="bundle"):
    """Returns the data of each event of that type in the bundle."""
    payloads = map(payload_of, Path(bundle, "events.jsonl").read_bytes().splitlines())
    return [payload["data"] for payload in payloads if payload["type"] == kind]


def artifacts(kind, bundle="bundle"):
    committed = [one for one in event_bodies("artifact.committed", bundle) if one["kind"] == kind]
    return [Path(bundle, "artifacts/sha256", one["digest"][7:]).read_bytes() for one in committed]


def answers(bundle="bundle"):
    """Returns the lines of a bundle's answers."""
    return Path(bundle, "answers.jsonl").read_bytes().splitlines()


def write_answers(lines, bundle="bundle"):
    Path(bundle, "answers.jsonl").write_bytes(b"".join(line + b"\n" for line in lines))


def exit_status_cause(answer):
    """Returns a command's exit code, with its run's status and cause."""
    return answer.exit, answer.data["status"], answer.data["cause"]


def counts(answer):
    """Returns a run's counts, without those that are zero."""
    return {name: count for name, count in answer.data["counts"].items() if count != 0}


def files_holding(text, folder):
    return [path for path in Path(folder).rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
