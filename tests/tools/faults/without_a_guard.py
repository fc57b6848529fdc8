"""Runs the harness on a ledger that has one guard taken out: `without_a_guard.py GUARD FAULTS SEED FOLDER`.

The harness starts this same file in place of `evalledger`, so the product needs no switch for it.
"""

import re
import sys


def ignore_idempotency_keys():
    from evalledger_api.operations.ledger import ApiCaller

    new_id = ApiCaller.new_id
    ApiCaller.new_id = lambda caller, kind, idempotency_key: new_id(caller, kind, None)


def let_sandboxes_outlive_their_host():
    from evalledger_host.sandbox import bubblewrap

    bubblewrap._ISOLATION_OPTIONS.remove("--die-with-parent")


# How to take each guard out, and the kind of fault that it guards against.
GUARDS = {
    "idempotency": (ignore_idempotency_keys, "cut a client's answer"),
    "sandbox": (let_sandboxes_outlive_their_host, "kill a sandbox's worker"),
}

guard = sys.argv.pop(1)
take_out, kind = GUARDS[guard]
if sys.argv[1] == "evalledger":
    from evalledger._cli.main import main

    del sys.argv[1]
    take_out()
    sys.exit(main())

from faults import injection, processes, relay, rounds  # noqa: E402

processes.EVALLEDGER[:] = [sys.executable, "-P", __file__, guard, "evalledger"]
for other in injection.KINDS.keys() - {kind}:
    del injection.KINDS[other]
# So that one fault is enough, the answer that is cut is one to a request for a run, which has an idempotency key.
relay._CHANGE = re.compile(rb"POST \S*/runs ")
rounds.main()
