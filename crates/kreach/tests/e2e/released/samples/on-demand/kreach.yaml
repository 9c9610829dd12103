clusters:
  prod:
    kubeconfig: { path: upstream.kubeconfig }
    via:
      - command: [to-api, "%h", "%p"]
    route-timeout: 30
