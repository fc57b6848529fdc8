"""What can be asked of a ledger, with no HTTP in it. Routes call these, and so do commands on the ledger's machine.

The SDK has the same groups and methods, so that a command is written once for both.
"""
