name: nightly

# Never on a pull request: only this repository's own commits reach the GPU runners.
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  nightly:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 480
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make .venv/installed
      - name: Fetch the previous night
        uses: actions/cache/restore@v5
        with:
          path: |
            night/*/run.json
            night/*/sweep.json
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: night-
      - run: if [ -d night ]; then mv night previous; fi
      - run: ci/nightly --out night --since previous
        env:
          REPLICHECK: .venv/bin/replicheck
          # It outlives the job, so built stacks are kept from night to night.
          REPLICHECK_CACHE: ${{ runner.tool_cache }}/replicheck
      - name: Keep this night for the next
        if: always()
        uses: actions/cache/save@v5
        with:
          path: |
            night/*/run.json
            night/*/sweep.json
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: night-${{ github.run_attempt }}
          path: night
