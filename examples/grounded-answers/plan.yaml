enrichment: {evaluatorId: sources, version: 1}
judges:
  - {evaluatorId: right-section, version: 1, evidenceFrom: enrichment}
  - {evaluatorId: has-source, version: 1, evidenceFrom: enrichment}
