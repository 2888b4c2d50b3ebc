name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # The e2e suite runs on kind, with the runner's own Docker, kind and kubectl.
        command:
          - .ci/run lint generated unit slow
          - .ci/run oldest notebooks
          - make e2e
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Install the tools
        run: |
          micromamba create -q -y -p "$PWD/build/tools" -c conda-forge actionlint kubernetes-helm seaweedfs shellcheck
          echo "$PWD/build/tools/bin" >>"$GITHUB_PATH"
      - run: ${{ matrix.command }}

  platform:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Windows, runner: windows-2025}
          - {name: macOS, runner: macos-15}
          - {name: arm64, runner: ubuntu-24.04-arm}
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python scripts/make.py demo
      - run: python scripts/make.py test
      # Only glibc's allocator is tuned, so on macOS nothing else shows that the memory limit holds.
      - if: runner.os != 'Windows'
        run: python scripts/make.py test tests/memory
