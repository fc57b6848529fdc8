#!/usr/bin/env bash
# Runs a suite on a remote runner, and verifies the record.
# Two homes on this machine stand for two machines: a host, which signs, and a remote runner, which cannot.
set -euo pipefail
suite=$(cd "$(dirname "$0")" && pwd)
homes=$(mktemp -d)
port=${PORT:-8422}
host() { EVALLEDGER_HOME="$homes/host" evalledger "$@"; }

host host key
EVALLEDGER_HOME="$homes/runner" evalledger runner key

# Each is told the other's public key.
cat > "$homes/runner/config.yaml" <<END
teams:
  default:
    hosts: [../host/keys/host.pub.pem]
END
cat > "$homes/host/config.yaml" <<END
teams:
  default:
    runners:
      next-door: {url: "http://127.0.0.1:$port", key: ../runner/keys/runner.pub.pem}
END

EVALLEDGER_HOME="$homes/runner" evalledger runner serve --port "$port" &
trap 'kill $! && wait; rm -rf "$homes"' EXIT

host run "$suite" --bundle-only --out "$homes/bundle"
host verify "$homes/bundle"
