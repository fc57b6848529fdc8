connectors:
  orders:
    command: [python, orders_server.py]
    tools:
      look_up: {schemaHash: "sha256:5091b8ea1c29a70fb6e11ee65a800dca3f21f3c39c92de60252adf669041fad8", classification: data, feeUsd: "0"}
teams:
  default: {allowedTools: ["tool:orders/look_up"], capture: full}
