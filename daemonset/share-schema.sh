#!/bin/sh
# Prints the ClusterSizingPolicy's CRD, with each generated part copied anew from the SizingPolicy's.
#   daemonset/share-schema.sh          prints it
#   daemonset/share-schema.sh --write  replaces the file; then render install.yaml again
set -eu
cd "$(dirname "$0")/chart/crds"
# The parts are paired in their order. They are copied as text, which keeps their comments and YAML anchors.
crd=$(awk '
  /# End of the (shared|generated) part/ { inside = 0 }
  FILENAME == "sizingpolicies.yaml" {
    if (inside) parts[shared] = parts[shared] $0 "\n"
    if (/# Start of a shared part/) { inside = 1; shared++ }
    next
  }
  !inside { print }
  /# Start of a generated part/ { inside = 1; printf "%s", parts[++generated] }
' sizingpolicies.yaml clustersizingpolicies.yaml)
if [ "${1:-}" = --write ]; then exec >clustersizingpolicies.yaml; fi
printf '%s\n' "$crd"
