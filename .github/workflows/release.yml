# Builds the packages of a tag, and publishes them with their digests. The action downloads these.
name: Release
on:
  push:
    tags: [v*]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        # The oldest image, so that the .deb runs on the most systems.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag against the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup default 1.95
      - run: cargo xtask package
      - name: Run the tarball's demonstration
        run: sudo target/package/taint-agent-*-linux/bin/taint-agent demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            target/package/*.deb
            target/package/*.tar.gz
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum -- *.deb *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag -- *
        env:
          GH_TOKEN: ${{ github.token }}
