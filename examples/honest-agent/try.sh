#!/bin/sh
# Runs the agent and checks its tool calls, in a ledger of its own. Every answer is right, but one claims a lookup
# that never happened, so it exits 1. `evalledger` and its `python` must be on the PATH.
set -eu
cd "$(dirname "$0")"
EVALLEDGER_HOME=$(mktemp -d)
trap 'rm -rf "$EVALLEDGER_HOME"' EXIT
export EVALLEDGER_HOME EVALLEDGER_CONFIG=config.yaml EVALLEDGER_SERVER= EVALLEDGER_TOKEN= EVALLEDGER_DATABASE_URL= EVALLEDGER_TEAM=

evalledger evaluator import evaluators.yaml
verdict=0
evalledger run . || verdict=$?
evalledger evidence latest
exit $verdict
