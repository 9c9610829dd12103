version: 1
clusters:
  ssm:
    eks: { name: prod, region: eu-west-1, profile: ops, role-arn: "arn:aws:iam::123456789012:role/ops" }
    via:
      - proxy: http://proxy.example.com:3128
      - ssm:
          tags: { Name: bastion }
          document: prod-bastion
          region: eu-west-2
          profile: network
          role-arn: "arn:aws:iam::123456789012:role/network"
      - ssh: { port: 2222, user: ops, key: { file: ~/.ssh/id_ed25519 }, host-key: { env: HOST_KEY } }
    destinations: ["*.db.internal:5432"]
    env:
      FROM_PULUMI: { pulumi: organization/infra/prod, output: name, backend: "s3://state" }
      FROM_TERRAFORM: { terraform: infra, output: name }
      FROM_SECRET: { aws-secret: prod/bastion, field: name, region: eu-west-1, profile: ops }
      FROM_PARAMETER: { aws-parameter: /prod/name }
      FROM_VAULT: { azure-secret: "https://prod.vault.azure.net/secrets/name" }
    lazy: true
    open-ahead: true
  lambda:
    kubeconfig: { from: { env: EDGE_KUBECONFIG }, context: edge }
    via:
      - ssm: { instance: i-0123456789abcdef0 }
      - lambda:
          function: prod-relay
          region: eu-west-1
          profile: ops
          role-arn: "arn:aws:iam::123456789012:role/ops"
          concurrency: 8
          streaming: false
  azure:
    aks: { name: analytics, subscription: 00000000-0000-0000-0000-000000000000, resource-group: data, admin: true }
    via:
      - azure-bastion:
          name: hub
          subscription: 00000000-0000-0000-0000-000000000001
          resource-group: network
          target: 10.0.0.4
      - ssh: { user: ops }
  command:
    kubeconfig: { path: edge.kubeconfig }
    via:
      - command: [nc, "%h", "%p"]
      - ssh: { host: bastion.example.com }
