from evalledger_ingestion.admission.appends import GroupCommitter as GroupCommitter  # MOVED
