from evalledger_host.results.common.rows import key_of as key_of  # MOVED
from evalledger_host.results.common.rows import salted as salted  # MOVED
