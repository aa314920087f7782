name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  MACOSX_DEPLOYMENT_TARGET: "11.0"

defaults:
  run:
    shell: bash

jobs:
  binaries:
    strategy:
      matrix:
        include:
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: pip install maturin==1.16.0
      - run: scripts/build-wheel.sh dist --release
      - name: Install the wheel and try it
        run: |
          pip install --no-index dist/*.whl
          test "$(dyldoc --version)" = "dyldoc ${GITHUB_REF_NAME#v}"
          dyldoc check --portable dist/*.whl
          cp -R fixtures-macho/bazel-tree "$RUNNER_TEMP/tree"
          dyldoc fix --arch arm64 "$RUNNER_TEMP/tree"
          dyldoc why --arch arm64 "$RUNNER_TEMP/tree/bazel-bin/cc/gen_ops"
      - name: Install the same wheel where there is no glibc
        if: runner.os == 'Linux'
        run: |
          docker run --rm --volume "$PWD/dist:/dist:ro" python:3.11-alpine \
              sh -c 'pip install --no-index /dist/*.whl && dyldoc bundle -w /tmp/out /dist/*.whl'
      - name: Archive the same program with its man pages and completions
        run: |
          name=dyldoc-${GITHUB_REF_NAME#v}-$TARGET
          mkdir -p "$name"/{man,completions}
          cp "$(command -v dyldoc)" LICENSE README.md "$name"
          for page in $(dyldoc generate pages); do dyldoc generate man "$page" >"$name/man/$page.1"; done
          dyldoc generate completions bash >"$name/completions/dyldoc.bash"
          dyldoc generate completions zsh >"$name/completions/_dyldoc"
          dyldoc generate completions fish >"$name/completions/dyldoc.fish"
          tar -czf "dist/$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo package --locked
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Add the source, the formula and the checksums
        run: |
          home=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          source=dyldoc-${GITHUB_REF_NAME#v}.tar.gz
          cp target/package/dyldoc-*.crate "dist/$source"
          scripts/make-formula.sh "$home" "$home/releases/download/$GITHUB_REF_NAME/$source" "dist/$source" >dist/dyldoc.rb
          sums=$(cd dist && sha256sum -- *)
          echo "$sums" >dist/SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
