#!/bin/sh
# Grades the saved answers against the handbook, in a ledger of its own. Two are unsupported, so it exits 1.
# With JUDGE=1 and OPENAI_API_KEY set, a model judges them too. `evalledger` and its `python` must be on the PATH.
set -eu
cd "$(dirname "$0")"
EVALLEDGER_HOME=$(mktemp -d)
trap 'rm -rf "$EVALLEDGER_HOME"' EXIT
export EVALLEDGER_HOME EVALLEDGER_CONFIG=config.yaml EVALLEDGER_SERVER= EVALLEDGER_TOKEN= EVALLEDGER_DATABASE_URL= EVALLEDGER_TEAM=

evalledger evaluator import evaluators.yaml
verdict=0
evalledger import answers.jsonl --plan "plan${JUDGE:+-with-judge}.yaml" --gate gate.yaml --expect-cases 7 || verdict=$?
evalledger evidence latest
exit $verdict
