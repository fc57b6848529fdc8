from evalledger_schemas.api import MAX_BATCH_BYTES as MAX_BATCH_BYTES  # MOVED
from evalledger_schemas.api import MAX_BATCH_EVENTS as MAX_BATCH_EVENTS  # MOVED
from evalledger_schemas.api import MAX_DEPOSIT_BYTES as MAX_DEPOSIT_BYTES  # MOVED
from evalledger_schemas.api import MAX_WORKFLOW_BYTES as MAX_WORKFLOW_BYTES  # MOVED
