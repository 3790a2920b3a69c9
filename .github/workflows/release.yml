name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make dist TAG="$GITHUB_REF_NAME"
      - name: Install it as a user would, and follow the tutorial
        run: make test-all TESTS=tests/repository/test_installed.py
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  # Only this job may write, and it runs none of the repository's code.
  publish:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: read
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - run: gh run download "$GITHUB_RUN_ID" --name dist --dir dist
      - run: |
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "replicheck ${GITHUB_REF_NAME#v}" \
            --notes "See [the changelog]($GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md)."
