"""Runs the harness with a fault that no ledger survives: PostgreSQL restarts from an older copy of its disk."""

import shutil

from faults import injection, rounds


def restore_an_older_copy(deployment, fault):
    data, copy = deployment.database_disk.folder / "data", deployment.folder / "copy"
    deployment.postgres.kill()
    shutil.copytree(data, copy)
    deployment.start(deployment.postgres)
    before = len(deployment.observations.receipts)
    deployment.until(lambda: len(deployment.observations.receipts) > before + 20, "events that the copy lacks")
    deployment.postgres.kill()
    shutil.rmtree(data)
    shutil.copytree(copy, data)
    deployment.postgres.start()


injection.KINDS.clear()
injection.KINDS["restore an older copy"] = restore_an_older_copy
rounds.main()
