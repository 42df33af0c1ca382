#!/usr/bin/env bash
# The steps of a release, which leave its files in DIST, by default dist/:  release/steps.sh STEP...
#   TAG       the Git tag, which must be the package's version after a v
#   REGISTRY  where the image and the chart go, such as registry.example.com/team
#   HOMEPAGE  the repository's address, below which the release's files are downloaded
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
version=$("$python" -c 'import agent; print(agent.__version__)')
dist=${DIST:-dist}
mkdir -p "$dist"
wheel=$dist/daemonfit-$version-py3-none-any.whl
chart=$dist/daemonfit-chart-$version.tgz
architectures=(amd64 arm64)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "release: $*" >&2
  exit 1
}

step_tag() {
  [[ ${TAG:?} == "v$version" ]] || fail "the tag is $TAG, but the package is at $version"
}

step_wheel() {
  "$python" -m build --outdir "$dist"
}

# The image has no compiler, so each dependency needs a wheel for each architecture.
step_dependencies() {
  for machine in x86_64 aarch64; do
    platforms=("--platform=manylinux2014_$machine")
    for glibc in {17..36}; do platforms+=("--platform=manylinux_2_${glibc}_$machine"); done
    "$python" -m pip download --quiet --only-binary=:all: --python-version=3.11 "${platforms[@]}" \
      --constraint constraints.txt --dest "$scratch/$machine" "$wheel"
  done
}

step_manifest() {
  "$python" -m venv "$scratch/user"
  "$scratch/user/bin/pip" install --quiet --constraint constraints.txt "$wheel"
  "$scratch/user/bin/daemonfit" manifests --admission-net=none --image "${REGISTRY:?}/daemonfit:$version" \
    >"$dist/install.yaml"
}

step_chart() {
  cp -R daemonset/chart "$scratch/chart"
  sed -e "s|^  repository: .*|  repository: \"${REGISTRY:?}/daemonfit\"|" -e "s|^  tag: .*|  tag: \"$version\"|" \
    daemonset/chart/values.yaml >"$scratch/chart/values.yaml"
  helm package "$scratch/chart" --destination "$scratch"
  mv "$scratch/daemonfit-$version.tgz" "$chart"
}

step_krew() {
  local archive=kubectl-daemonfit-$version.tar.gz
  mkdir "$scratch/krew"
  cp LICENSE constraints.txt release/kubectl-daemonfit "$wheel" "$scratch/krew"
  (cd "$scratch/krew" && tar --create --gzip --file - -- *) >"$dist/$archive"
  local sum
  sum=$(sha256sum <"$dist/$archive")
  sed -e "s|@VERSION@|$version|" -e "s|@HOMEPAGE@|${HOMEPAGE:?}|" -e "s|@ARCHIVE@|$archive|" -e "s|@SHA256@|${sum%% *}|" \
    release/krew.yaml >"$dist/daemonfit.yaml"
}

step_push_image() {
  local platforms
  platforms=$(printf 'linux/%s,' "${architectures[@]}")
  docker buildx build --platform "${platforms%,}" --tag "${REGISTRY:?}/daemonfit:$version" --push .
}

# Of the image as it was pushed: its Debian and Python packages.
step_sbom() {
  for architecture in "${architectures[@]}"; do
    SYFT_CHECK_FOR_APP_UPDATE=false syft scan "registry:${REGISTRY:?}/daemonfit:$version" \
      --platform "linux/$architecture" --output "cyclonedx-json=$dist/daemonfit-$version-$architecture.cdx.json"
  done
}

step_push_chart() {
  local flags=()
  [[ ${REGISTRY:?} != 127.0.0.1:* ]] || flags+=(--plain-http)
  helm push "$chart" "oci://$REGISTRY/charts" "${flags[@]}"
}

step_checksums() {
  rm -f "$dist/SHA256SUMS"
  (cd "$dist" && sha256sum -- *) >"$scratch/sums"
  mv "$scratch/sums" "$dist/SHA256SUMS"
}

steps=$(compgen -A function step_ | sed -e 's/^step_//' -e 's/_/-/' | xargs)
(($#)) || fail "name some of these steps: $steps"
for step; do
  [[ " $steps " == *" $step "* ]] || fail "there is no step $step, only: $steps"
done
for step; do
  "step_${step//-/_}"
done
