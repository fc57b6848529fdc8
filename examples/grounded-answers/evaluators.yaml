evaluators:
  - id: sources
    score: {name: supported, type: boolean}
    toolValidator:
      toolResourceId: tool:handbook/check-answer
      schemaHash: "sha256:a7bd2962856be65ae14e626c4a5dab2f2a9ac5e65014abf7baca920d15ffa6a0"
      arguments:
        question: {fromPointer: /input}
        answer: {fromPointer: /output}

  # These two read the sources that the validator found, and call nothing.
  - id: right-section
    score: {name: right_section, type: boolean}
    assertion: {pointer: /evidence/usedSourceIds, operator: contains, expected: {fromPointer: /expected_output}}
  - id: has-source
    score: {name: has_source, type: boolean}
    assertion: {pointer: /evidence/sources/0/content/text, operator: exists}

  - id: faithful
    score: {name: faithful, type: boolean}
    judge:
      model: gpt-4o-mini
      template: |
        Does the answer say only what the sources say?
        Question: {{input}}
        Answer: {{output}}
        Evidence: {{evidence}}
