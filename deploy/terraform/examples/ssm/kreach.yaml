clusters:
  example:
    eks: { name: kreach-example, region: eu-west-1 }
    via:
      - ssm:
          tags: { Name: kreach-example-bastion }
          document: kreach-example-bastion
