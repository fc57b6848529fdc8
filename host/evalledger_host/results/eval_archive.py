from evalledger_host.results.common.zip_archive import inflated as inflated  # MOVED
from evalledger_host.results.common.zip_archive import open_archive as open_archive  # MOVED
from evalledger_host.results.common.zip_archive import open_zip as open_zip  # MOVED
