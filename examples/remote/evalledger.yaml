name: capitals
runner:
  framework: dataset
  entry: capitals.jsonl
  scorer: equals
  remote: next-door
subject:
  name: capitals
  version: coreutils
  command: [tr, a-z, A-Z]
