from evalledger_host.results.common.json_stream import JsonStream as JsonStream  # MOVED
from evalledger_host.results.common.json_stream import open_text as open_text  # MOVED
