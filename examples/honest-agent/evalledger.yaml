name: honest-agent
runner: {framework: dataset, entry: questions.jsonl, scorer: contains}
subject:
  name: order-agent
  paths: [agent.py]
  command: [python, agent.py]
  tools: ["tool:orders/look_up"]
grading:
  judges: [{evaluatorId: looked-it-up, version: 1}]
gate: gate.yaml
