name: slugs
runner:
  framework: promptfoo
  version: 0.121.20
  entry: promptfooconfig.yaml
subject:
  name: slug
  paths: [slug.mjs]
gate: gate.yaml
