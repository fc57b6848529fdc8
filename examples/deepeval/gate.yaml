name: redactor-release
rules:
  - passRate: {min: 0.8}
  - mustPass: {cases: [email, phone, both]}
