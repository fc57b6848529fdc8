name: honest
rules:
  - passRate: {min: 1}
  - passRate: {score: looked_it_up, min: 1}
