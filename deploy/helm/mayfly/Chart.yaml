apiVersion: v2
name: mayfly
description: MicroVM sandboxes for code that AI agents run, behind one API on many nodes
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
