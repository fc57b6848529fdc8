from evalledger_kernel.events.lifecycle import control_stream as control_stream  # MOVED
from evalledger_kernel.events.lifecycle import run_control_stream as run_control_stream  # MOVED
from evalledger_kernel.events.lifecycle import run_stream as run_stream  # MOVED
from evalledger_kernel.history.team_history import History as History  # MOVED
from evalledger_kernel.history.team_history import read_state as read_state  # MOVED
from evalledger_kernel.history.team_history import replay_keys as replay_keys  # MOVED
from evalledger_kernel.history.team_history import streams_read_by as streams_read_by  # MOVED
