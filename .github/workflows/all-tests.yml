name: all-tests

on:
  schedule:
    - cron: "43 2 * * 0"
  workflow_dispatch:

permissions:
  contents: read

concurrency: all-tests

jobs:
  tests:
    name: ${{ matrix.part }}
    runs-on: ubuntu-latest
    timeout-minutes: 350 # GitHub ends a hosted job after 360
    strategy:
      fail-fast: false
      matrix:
        # Each test is in exactly one part; a new folder falls into the last.
        include:
          - part: cases
            tests: tests/suite
          - part: check
            tests: tests/check
          - part: gate and sweep
            tests: tests/upgrade tests/sweep
          - part: containers and Slurm
            tests: tests/services
          - part: stacks
            tests: tests/provision tests/stacks
          - part: the rest
            tests: >-
              tests --ignore=tests/suite --ignore=tests/check --ignore=tests/upgrade
              --ignore=tests/sweep --ignore=tests/services --ignore=tests/provision
              --ignore=tests/stacks
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # A hosted runner promises 14 GB, and the cases' stacks alone take 16 GB.
      - name: Free the disk of tools that no test uses
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift \
            /opt/hostedtoolcache/CodeQL
          df -h /
      # As root: the tests enter network namespaces and start a Slurm of their own.
      - run: sudo .ci/run test-all TESTS="$TESTS -o tmp_path_retention_policy=failed"
        env:
          TESTS: ${{ matrix.tests }}
