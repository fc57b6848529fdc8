name: durations
runner:
  framework: dataset
  entry: durations.csv
  scorer: equals
subject:
  name: duration
  paths: [duration.py]
  command: [python, duration.py]  # in a sandbox of its own, which never sees durations.csv
gate: gate.yaml
