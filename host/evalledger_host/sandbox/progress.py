"""Reads how many cases a running suite has finished.

A suite appends lines to the file that `$EVALLEDGER_PROGRESS` names: `planned N` adds N cases to the total, and `done`
says that one has finished. They are only shown, and decide nothing.
"""

PROGRESS_FILE = "evalledger-progress"
