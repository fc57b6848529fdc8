"""Records control events: the requests and settings that the ledger signs on people's behalf.

They go through the same admission as a host's events.
"""
