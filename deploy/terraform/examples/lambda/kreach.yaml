clusters:
  example:
    eks: { name: kreach-example, region: eu-west-1 }
    via:
      - lambda: { function: kreach-example-relay }
