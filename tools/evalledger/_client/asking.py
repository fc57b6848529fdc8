from evalledger_kernel.arguments import build_request as valid  # MOVED
from evalledger_kernel.arguments import path_segment as segment  # MOVED

__all__ = ["segment", "valid"]  # MOVED
