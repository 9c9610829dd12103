# Where each cluster is, and how to get there. This file holds no secret, so check it in.
# Paths are relative to it. Any string may be a reference, such as {file: PATH} or {env: NAME}.
# `kreach schema` prints a JSON Schema of it for your editor.
version: 1
clusters:
  # From the context "edge".
  edge:
    kubeconfig: { context: edge }
    # The hops, in order.
    via:
      - ssm: { instance: i-0123456789abcdef0 }
      - ssh: { host: localhost, port: 2222, user: ops }
  # From the context "arn:aws:eks:eu-west-1:123456789012:cluster/prod".
  prod:
    eks: { name: prod, region: eu-west-1, profile: ops }
    # The hops, in order.
    via:
      - ssm: { instance: i-0123456789abcdef0 }
      - ssh: { host: localhost, port: 2222, user: ops }
