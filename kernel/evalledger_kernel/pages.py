from evalledger_kernel.paging import page_of as page_of  # MOVED
