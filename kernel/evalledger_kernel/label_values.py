from evalledger_kernel.grading.scores import label_value as label_value  # MOVED
