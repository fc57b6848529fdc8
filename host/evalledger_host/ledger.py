from evalledger_schemas.operations.host import Dispatch as Dispatch  # MOVED
from evalledger_schemas.operations.host import GradingLedger as GradingLedger  # MOVED
