from evalledger_host.sandbox.supervisor import supervise as supervise  # MOVED
