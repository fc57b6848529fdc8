"""Lists the files and settings that differ between the workflow version that was tested and another."""

from collections.abc import Iterator
from typing import Any

from evalledger_schemas.workflow import PinnedSubject, WorkflowVersion


def _files(version: WorkflowVersion) -> dict[str, tuple[str, bool, bool]]:
    """Gives each path's digest, whether it is executable, and whether it is the subject's."""
    subject = version.subject or PinnedSubject()
    files = {file.path: (file.digest, file.executable, False) for file in version.suite.files}
    return files | {file.path: (file.digest, file.executable, True) for file in subject.files}


def _settings(version: WorkflowVersion) -> dict[str, Any]:
    """Gives each setting by the key that it has in a workflow file."""
    suite, subject = version.suite.model_dump(), version.subject or PinnedSubject()
    sections = {
        "runner": suite["runner"],
        "environment": suite["environment"],
        "subject": {
            **suite["subjectCapabilities"],
            **(subject.separate.model_dump(exclude_defaults=True) if subject.separate else {}),
            "version": subject.asserted,
        },
    }
    settings = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return settings | {key: suite[key] for key in ("origin", "expectCases", "grading")}


def differences(tested: WorkflowVersion, other: WorkflowVersion) -> Iterator[str]:
    """Yields a phrase for each file and each setting that differs. The policy is not compared."""
    before, after = _files(tested), _files(other)
    for path in sorted(before.keys() | after.keys()):
        if path not in before:
            yield f"{path} was added"
        elif path not in after:
            yield f"{path} was removed"
        elif before[path][:2] != after[path][:2]:
            yield f"{path} was changed"
        elif before[path] != after[path]:
            yield f"{path} was moved into or out of `subject.paths`"
    old_settings, new_settings = _settings(tested), _settings(other)
    for key in sorted(old_settings.keys() | new_settings.keys()):
        if old_settings.get(key) != new_settings.get(key):
            yield f"`{key}` was changed"
