# Gates a commit against the last green run of its target branch. Include this file, and extend the job:
#
#   evals:
#     extends: .evalledger
#     variables: {SUITE: evals, EVALLEDGER_SOURCE: "git+https://…"}
.evalledger:
  image: python:3.12
  variables:
    SUITE: "."
    EVALLEDGER_CACHE: $CI_PROJECT_DIR/.evalledger-cache
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  interruptible: true
  cache:
    key: $CI_JOB_NAME_SLUG
    paths: [.evalledger-cache/runtimes]
    when: always
  script:
    # A job is handed the artifacts of earlier stages, which may have another gate's results.
    - rm -rf evalledger-results
    - command -v bwrap || { apt-get update --quiet && apt-get install --quiet --yes bubblewrap; }
    - program="$(mktemp --directory)"
    - python3 -m venv "$program"
    - '"$program/bin/pip" install --quiet uv'
    - '"$program/bin/uv" pip install --quiet --no-config --python "$program" "${EVALLEDGER_SOURCE:?set it to where evalledger is installed from}"'
    - '"$program/bin/evalledger" ci --out evalledger-results -- "$SUITE"'
  artifacts:
    when: always
    expose_as: evalledger
    paths: [evalledger-results/]
    reports:
      junit: evalledger-results/junit.xml
