from evalledger_kernel.rows import key_of_name as key_of_name  # MOVED
from evalledger_kernel.rows import key_of_reference as key_of_reference  # MOVED
