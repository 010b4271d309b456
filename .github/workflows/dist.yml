name: Archive

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  dist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    # Debian 11, whose glibc 2.31 is then the oldest that the archive runs on.
    container: rust:1.95-bullseye
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: nfsrdma
          path: target/dist/*.tar.gz
