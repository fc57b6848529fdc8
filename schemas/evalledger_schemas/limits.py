"""The size limits that a host, the internal listener and the kernel must agree on."""

MAX_BATCH_EVENTS = 1_000
MAX_BATCH_BYTES = 8 << 20
# One upload of protected documents, spans or connectors' reports.
MAX_DEPOSIT_BYTES = 16 << 20
MAX_WORKFLOW_BYTES = 32 << 20
