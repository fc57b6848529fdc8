name: redaction
runner:
  framework: deepeval
  version: 4.3.1
  entry: test_redactor.py
subject:
  name: redactor
  paths: [redactor.py]
gate: gate.yaml
