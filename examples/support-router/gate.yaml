name: router-release
rules:
  - passRate: {min: 0.9}
  - mustPass: {cases: [account-takeover, stolen-card, phishing-mail]}
