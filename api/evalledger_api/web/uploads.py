from evalledger_api.web.limits import Uploads as Uploads  # MOVED
