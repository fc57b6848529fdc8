name: grounded
rules:
  - passRate: {score: supported, min: 1}
  - passRate: {score: right_section, min: 1}
