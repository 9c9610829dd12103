apiVersion: v2
name: hello
description: One ConfigMap, which needs no node.
version: 0.1.0
