from evalledger_kernel.replay import Replay as Replay  # MOVED
from evalledger_kernel.replay import check_decision as check_decision  # MOVED
from evalledger_kernel.replay import check_new_decision as check_new_decision  # MOVED
from evalledger_kernel.replay import check_published_decision as check_published_decision  # MOVED
from evalledger_kernel.replay import is_overturned as is_overturned  # MOVED
from evalledger_kernel.replay import replay_inputs as replay_inputs  # MOVED
