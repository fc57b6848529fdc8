from evalledger_kernel.workflow import differences as differences  # MOVED
