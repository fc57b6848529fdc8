# An ordinary Promptfoo config. Nothing in it knows about evalledger.
prompts: ["{{title}}"]
providers: [file://slug.mjs]
tests:
  - description: plain-words
    vars: {title: Release Notes for March}
    assert: [{type: equals, value: release-notes-for-march}]
  - description: punctuation
    vars: {title: "Why? Because: it's faster!"}
    assert: [{type: equals, value: why-because-its-faster}]
  - description: accents
    vars: {title: Crème brûlée}
    assert: [{type: equals, value: creme-brulee}]
  - description: no-path-characters
    vars: {title: ../../admin}
    assert: [{type: regex, value: "^[a-z0-9-]+$"}]
  - description: sharp-s
    vars: {title: Straße}
    assert: [{type: equals, value: strasse}]
