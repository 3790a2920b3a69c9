name: replicheck gate
description: Blocks an upgrade of TensorFlow, Keras or JAX that makes multi-device training worse.

inputs:
  working-directory:
    description: The project's folder, with the pyproject.toml that has [tool.replicheck].
    default: .
  baseline:
    description: The git revision to compare with. By default, what the change is made to.
    default: ""
  arguments:
    description: More flags of `replicheck gate`, quoted as in a shell. No shell reads them.
    default: ""
  name:
    description: Tells apart the comments and artifacts of several gates of one folder.
    default: ""
  comment:
    description: Whether to keep a comment on the pull request up to date.
    default: "true"
  token:
    description: For the comment. It needs the permission to write to pull requests.
    default: ${{ github.token }}

outputs:
  decision:
    description: approve, block or inconclusive; or error, if the gate did not come to one.
    value: ${{ steps.gate.outputs.decision }}
  record:
    description: The folder that has gate.md, gate.json and run.json.
    value: ${{ steps.prepare.outputs.record }}

# Every value reaches ci/action as a variable, never as part of a shell line. Only the step
# that comments has the token.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install replicheck
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$GITHUB_ACTION_PATH/ci/action-python" "$PYTHON" -m venv --clear "$RUNNER_TEMP/replicheck/venv"
        "$GITHUB_ACTION_PATH/ci/action-python" "$RUNNER_TEMP/replicheck/venv/bin/python" -m pip install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"

    - id: prepare
      name: Prepare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_NAME: ${{ inputs.name }}
      run: |
        "$GITHUB_ACTION_PATH/ci/action-python" "$RUNNER_TEMP/replicheck/venv/bin/python" \
          "$GITHUB_ACTION_PATH/ci/action" prepare

    - id: restore
      uses: actions/cache/restore@v5
      with:
        path: |
          ${{ runner.temp }}/replicheck/cache/stacks
          ${{ runner.temp }}/replicheck/cache/outcomes
        key: ${{ steps.prepare.outputs.key }}
        restore-keys: ${{ steps.prepare.outputs.key-prefix }}

    - id: gate
      name: Gate the upgrade
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        REPLICHECK_CACHE: ${{ runner.temp }}/replicheck/cache
        RECORD: ${{ steps.prepare.outputs.record }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
      run: |
        "$GITHUB_ACTION_PATH/ci/action-python" "$RUNNER_TEMP/replicheck/venv/bin/python" \
          "$GITHUB_ACTION_PATH/ci/action" gate

    - name: Comment
      if: ${{ !cancelled() && steps.gate.outputs.decision && inputs.comment == 'true' }}
      shell: bash
      env:
        RECORD: ${{ steps.prepare.outputs.record }}
        SLUG: ${{ steps.prepare.outputs.slug }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: |
        "$GITHUB_ACTION_PATH/ci/action-python" "$RUNNER_TEMP/replicheck/venv/bin/python" \
          "$GITHUB_ACTION_PATH/ci/action" comment

    - id: trim
      name: Trim the cache
      if: ${{ !cancelled() && steps.gate.outputs.has-run == 'true' && steps.restore.outputs.cache-hit != 'true' }}
      shell: bash
      env:
        REPLICHECK_CACHE: ${{ runner.temp }}/replicheck/cache
        RECORD: ${{ steps.prepare.outputs.record }}
      run: |
        "$GITHUB_ACTION_PATH/ci/action-python" "$RUNNER_TEMP/replicheck/venv/bin/python" \
          "$GITHUB_ACTION_PATH/ci/action" trim

    - if: ${{ !cancelled() && steps.trim.outcome == 'success' }}
      uses: actions/cache/save@v5
      with:
        path: |
          ${{ runner.temp }}/replicheck/cache/stacks
          ${{ runner.temp }}/replicheck/cache/outcomes
        key: ${{ steps.prepare.outputs.key }}

    - if: ${{ !cancelled() && steps.gate.outputs.decision }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.prepare.outputs.slug }}-${{ github.run_attempt }}
        path: ${{ steps.prepare.outputs.record }}
