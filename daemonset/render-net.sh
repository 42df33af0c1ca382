#!/bin/sh
# Prints what a cluster that serves MutatingAdmissionPolicy gets besides install.yaml:
#   daemonset/render-net.sh > daemonset/admission-net.yaml
set -eu
exec "$(dirname "$0")/render.sh" --set admissionNet.apiVersion=admissionregistration.k8s.io/v1 \
  --show-only templates/admission-net-entries.yaml --show-only templates/admission-net.yaml
