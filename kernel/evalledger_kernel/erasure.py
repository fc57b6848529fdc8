from evalledger_kernel.content import traces_to_erase as traces_to_erase  # MOVED
