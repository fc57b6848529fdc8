name: slug-release
rules:
  - passRate: {min: 0.8}
  - mustPass: {cases: [no-path-characters]}
