from evalledger_host.results.common.native import whole as whole  # MOVED
