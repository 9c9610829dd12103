"""Prints what botocore's own data says of endpoints and of throttling. It makes no call."""

import itertools
import json

import botocore.session
from botocore.endpoint_provider import EndpointProvider
from botocore.exceptions import EndpointResolutionError
from botocore.retries.standard import ThrottledRetryableChecker

SERVICES = ["ec2", "eks", "elb", "elbv2", "iam", "kms", "lambda", "s3", "secretsmanager", "ssm", "sts"]
SERVICES += ["sso", "sso-oidc"]
PREFIXES = {"elb": "elasticloadbalancing", "elbv2": "elasticloadbalancing", "sso": "portal.sso", "sso-oidc": "oidc"}

loader = botocore.session.get_session().get_component("data_loader")
partitions = loader.load_data("partitions")
regions = [name for partition in partitions["partitions"] for name in partition["regions"] if "global" not in name]

endpoints = []
for service in SERVICES:
    rules = EndpointProvider(loader.load_service_model(service, "endpoint-rule-set-1"), partitions)
    for region, fips, dual_stack in itertools.product(regions, [False, True], [False, True]):
        try:
            endpoint = rules.resolve_endpoint(Region=region, UseFIPS=fips, UseDualStack=dual_stack)
        except EndpointResolutionError:
            continue
        signed_for = endpoint.properties.get("authSchemes", [{}])[0].get("signingRegion", region)
        endpoints.append([PREFIXES.get(service, service), region, fips, dual_stack, endpoint.url, signed_for])

print(json.dumps({"endpoints": endpoints, "throttling": ThrottledRetryableChecker._THROTTLED_ERROR_CODES}))
