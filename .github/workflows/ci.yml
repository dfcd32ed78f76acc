name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      # The full-disk tests mount a small file system in a user namespace.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
        env:
          # After a push, origin/main is HEAD itself. A new or rewritten branch has no usable "before".
          API_BASE: ${{ github.event_name == 'push' && !github.event.created && !github.event.forced && github.event.before || '' }}
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - name: Build a trial release for every target
        run: |
          git config user.name CI
          git config user.email ci@example.com
          scripts/release v0.0.1-trial dist
      - name: Vet every module for Windows
        run: GOOS=windows go vet work
  library:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    env:
      GOWORK: "off"
      CI: "false" # a test skips when its tool is missing; the job above has them all
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go test ./...
