name: support-router
runner:
  framework: inspect
  version: 0.3.298
  entry: router_task.py
  args: [--model, none]
subject:
  name: router
  paths: [router.py]
environment:
  sandbox: preferred
  timeoutSeconds: 120
expectCases: 20
gate: gate.yaml
