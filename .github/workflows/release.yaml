# Publishes a release when a tag such as v0.4.3 is pushed. docs/contributing.md says what the repository needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  # LLVM compiles only for the platform that it runs on. The one wheel carries the kernels of all these.
  kernels:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: "pip install --only-binary :all: --constraint constraints.txt --editable ."
      - run: python -m fimjob.kernels.build build/kernels
      - uses: actions/upload-artifact@v7
        with:
          name: kernels-${{ matrix.runner }}
          path: build/kernels
          if-no-files-found: error

  package:
    needs: kernels
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      version: ${{ steps.names.outputs.version }}
      namespace: ${{ steps.names.outputs.namespace }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/download-artifact@v8
        with:
          pattern: kernels-*
          merge-multiple: true
          path: build/kernels
      - id: names
        # A registry takes only lower-case names.
        run: |
          echo "version=${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"
          echo "namespace=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"
      - name: Build the wheel and the chart
        env:
          IMAGE: ${{ steps.names.outputs.namespace }}/fimjob
        run: |
          pip install --constraint constraints.txt build
          scripts/package_release.sh "$GITHUB_REF_NAME" "$IMAGE" build/kernels dist
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist
          if-no-files-found: error

  # The image compiles its kernels, so each architecture is built on a machine of its own kind.
  image:
    needs: [check, package]
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.package.outputs.namespace }}/fimjob:${{ needs.package.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$IMAGE" .
      - name: Mine the example in the image
        run: docker run --rm --volume "$PWD/examples:/examples:ro" --workdir / "$IMAGE" run examples/orders.yaml --output /tmp/rules
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: docker push "$IMAGE"

  image-and-chart:
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      packages: write
    env:
      NAMESPACE: ${{ needs.package.outputs.namespace }}
      VERSION: ${{ needs.package.outputs.version }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      # Helm uses Docker's login too.
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Give both architectures one tag
        run: |
          image=$NAMESPACE/fimjob:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - run: helm push "dist/chart/fimjob-$VERSION.tgz" "oci://$NAMESPACE/charts"

  # This comes last, because the package index never takes a version a second time.
  wheel:
    needs: image-and-chart
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: dist/python
