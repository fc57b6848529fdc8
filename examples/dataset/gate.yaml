name: duration-release
rules:
  - passRate: {min: 0.8}
  - provenance: {subject: separate}
