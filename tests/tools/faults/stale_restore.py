"""Runs the harness with a fault that no ledger survives: PostgreSQL restarts from an older copy of its disk."""

import shutil

from faults import injection, rounds


def restore_an_older_copy(deployment, fault):
    database, copy = deployment.database, deployment.folder / "copy"
    primary = database.primary
    primary.kill()
    shutil.copytree(primary.data, copy, ignore=shutil.ignore_patterns("standby"))  # Without the standby's slot.
    deployment.start(primary)
    before = len(deployment.observations.receipts)
    deployment.until(lambda: len(deployment.observations.receipts) > before + 20, "events that the copy lacks")
    primary.kill()
    database.standby.kill()
    shutil.rmtree(primary.data)
    shutil.copytree(copy, primary.data)
    deployment.start(primary)
    database.start_new_standby()


injection.KINDS.clear()
injection.KINDS["restore an older copy"] = restore_an_older_copy
rounds.main()
