connectors:
  handbook:
    command: [python, handbook_server.py]
    tools:
      # `evalledger tools discover` prints the hash.
      check-answer: {schemaHash: "sha256:a7bd2962856be65ae14e626c4a5dab2f2a9ac5e65014abf7baca920d15ffa6a0", classification: data, feeUsd: "0.002"}
models:
  gpt-4o-mini: {}  # For the judge. It takes OPENAI_API_KEY, and OPENAI_BASE_URL if that is set.
teams:
  default: {allowedTools: ["tool:handbook/check-answer"], capture: full}
