from evalledger_kernel.replay import streams_to_read as streams_to_read  # MOVED
