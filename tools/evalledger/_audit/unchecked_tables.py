"""Says what of a ledger's database an audit does not compare with the log, and why."""

from collections.abc import Mapping, Sequence

from evalledger_projections.checksums import SUMMED_COLUMNS

UNKNOWN = "this version of evalledger does not know what belongs there"

# The tables that are compared other than by a checksum of the columns in `SUMMED_COLUMNS`.
_OTHER_CHECKED_COLUMNS = {
    "events": "originator_id originator_version topic state notification_id",
    "positions": "position notification_id",
    "logs": "size",
    "checkpoints": "size note",
    "streams": "stream seq hash state open_for_host requested_at",
    "view_cursors": "application_name notification_id",
    "principal_names": "name principal salt",
}
# Each reason, with the tables or single columns that it is for.
_REASONS = {
    "an auditor may not read content; each read checks it against its digest, and `verify` checks a run's": "content",
    "telemetry is not in the log; the evidence that a grading pass took from it is, by digest": (
        "spans scores erased_traces"
    ),
    "the log has no digest of the name of a member that an earlier release added; give such a member by its id": (
        "principal_names"
    ),
    "a host key's name is a label outside the log; give a key by its id to be sure which one you revoke": "host_keys",
    "console sign-ins are not in the log; one that was planted or edited opens nothing": "sign_ins",
    "who is working on what, and what hosts last reported, are not in the log": "leases reports streams.touched_at",
    "this bookkeeping of storage, repeated requests and the schema is not in the log": (
        "suites usage unswept loose_files label_requests migrations"
    ),
}


def unchecked_tables(catalogue: Mapping[str, Sequence[str]], has_every_name: bool) -> dict[str, str]:
    """Returns the reason for each table, or `table.column`, of the catalogue that is not compared with the log.

    `has_every_name` says whether the log has a digest of each present member's name.
    """
    checked = SUMMED_COLUMNS | _OTHER_CHECKED_COLUMNS
    if not has_every_name:
        del checked["principal_names"]
    names = []
    for table, columns in catalogue.items():
        if table in checked:
            names += [f"{table}.{name}" for name in columns if name not in ("team", *checked[table].split())]
        else:
            names.append(table)
    reasons = {name: reason for reason, listed in _REASONS.items() for name in listed.split()}
    return {name: reasons.get(name, UNKNOWN) for name in sorted(names)}
