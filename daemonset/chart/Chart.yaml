apiVersion: v2
name: daemonfit
description: Gives each DaemonSet pod the size that its own node calls for, without restarting it.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.33.0-0"
keywords: [daemonset, autoscaling, in-place-resize]
