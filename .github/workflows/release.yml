name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The daemon must run on Debian 12, so it is built there.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install --yes --no-install-recommends ruby
      - run: bin/package
      - run: tar --create --gzip --file "pkg/sidefetch-$(uname -m)-linux.tar.gz" --directory target/release sidefetch
      - uses: actions/upload-artifact@v4
        with:
          name: pkg-${{ matrix.runner }}
          path: pkg

  macos:
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: ruby/setup-ruby@v1
        with:
          ruby-version: "3.4"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: bin/package
      - run: tar --create --gzip --file "pkg/sidefetch-$(uname -m)-darwin.tar.gz" --directory target/release sidefetch
      - uses: actions/upload-artifact@v4
        with:
          name: pkg-${{ matrix.runner }}
          path: pkg

  image:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: amd64 }
          - { runner: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - env:
          ARCH: ${{ matrix.arch }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
          docker build --tag "$image" .
          docker push "$image"

  publish:
    needs: [linux, macos, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: pkg-*
          path: built
      # Every platform built the plain gem too, and one copy is kept.
      - run: mkdir pkg && find built -type f -exec cp {} pkg ';'
      - name: Check that the tag is the version that was built
        run: test -f "pkg/sidefetch-${GITHUB_REF_NAME#v}.gem"
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" pkg/* --repo "$GITHUB_REPOSITORY" --generate-notes
