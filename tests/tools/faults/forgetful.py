"""The harness with one fault that no ledger survives: PostgreSQL comes back from an older copy of its disk."""

import shutil

from faults import kinds, rounds


def restore_an_older_copy(rig, fault):
    data, copy = rig.database_disk.folder / "data", rig.folder / "copy"
    rig.postgres.kill()
    shutil.copytree(data, copy)
    rig.start(rig.postgres)
    before = len(rig.notes.receipts)
    rig.until(lambda: len(rig.notes.receipts) > before + 20, "events that the copy lacks")
    rig.postgres.kill()
    shutil.rmtree(data)
    shutil.copytree(copy, data)
    rig.postgres.start()


kinds.KINDS.clear()
kinds.KINDS["restore an older copy"] = restore_an_older_copy
rounds.main()
