name: evalledger
description: Runs an eval suite in a sandbox, and gates the commit against the last green run of its target branch.
branding: {icon: check-circle, color: green}

inputs:
  suite:
    description: The folder that holds evalledger.yaml.
    default: .
  host-key:
    description: The private key that signs the run, from a secret. Without it, each job makes a key of its own.
    default: ""
  branch:
    description: The branch whose last green run is the baseline. By default, the pull request's base or the default branch.
    default: ""
  reset:
    description: On that branch, "true" starts a new baseline without comparing with the last one.
    default: "false"
  artifact:
    description: The name of the uploaded artifact. Give each gate of a repository its own.
    default: evalledger
  python-version:
    description: The Python that evalledger runs on, from 3.11.
    default: "3.12"
  token:
    description: A token that may read the repository's artifacts, and comment on its pull requests.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail or inconclusive. It is empty if there was an error.
    value: ${{ steps.gate.outputs.verdict }}
  bundle:
    description: The path of the run's signed record.
    value: ${{ steps.gate.outputs.bundle }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install evalledger
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        program="$RUNNER_TEMP/evalledger/program"
        pins="$GITHUB_ACTION_PATH/constraints.txt"
        "$PYTHON" -m venv "$program"
        "$program/bin/pip" install --quiet --constraint "$pins" uv
        "$program/bin/uv" pip install --quiet --no-config --python "$program" --constraint "$pins" "$GITHUB_ACTION_PATH"

    # A machine that GitHub hosts is thrown away after the job. Prepare a machine of your own once, by hand.
    - name: Allow the sandbox
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        command -v bwrap || { sudo apt-get update --quiet && sudo apt-get install --quiet --yes bubblewrap; }
        if [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]; then
          sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
        fi

    - uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/evalledger/cache
        key: >-
          evalledger-${{ inputs.artifact }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{
          hashFiles('**/evalledger.yaml', '**/requirements*.txt', '**/pyproject.toml', '**/*.lock', '**/package*.json') }}

    - id: gate
      name: Run the gate
      shell: bash
      env:
        EVALLEDGER_HOME: ${{ runner.temp }}/evalledger/home
        EVALLEDGER_CACHE: ${{ runner.temp }}/evalledger/cache
        EVALLEDGER_HOST_KEY: ${{ inputs.host-key }}
        EVALLEDGER_CI_BRANCH: ${{ inputs.branch }}
        EVALLEDGER_CI_RESET: ${{ inputs.reset }}
        GITHUB_TOKEN: ${{ inputs.token }}
        SUITE: ${{ inputs.suite }}
        ARTIFACT: ${{ inputs.artifact }}
      run: |
        out="$(mktemp --directory "$RUNNER_TEMP/evalledger/results.XXXXXX")"
        "$RUNNER_TEMP/evalledger/program/bin/evalledger" ci --artifact "$ARTIFACT" --out "$out" -- "$SUITE"

    - if: ${{ !cancelled() && steps.gate.outputs.folder }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.gate.outputs.folder }}
        overwrite: true
