"""Prints those of the IAM actions given that botocore's service models know."""

import sys
from functools import cache

from botocore.session import get_session

MODELS = {"elasticloadbalancing": ["elb", "elbv2"]}
# Names in IAM that are not the name of a call.
NOT_CALLS = {
    "iam:PassRole",
    "iam:PermissionsBoundary",
    "lambda:InvokeFunction",
    "ssm:SessionDocumentAccessCheck",
    "ssmmessages:OpenDataChannel",
}

session = get_session()
services = session.get_available_services()


@cache
def calls(prefix: str) -> set[str]:
    models = [session.get_service_model(name) for name in MODELS.get(prefix, [prefix]) if name in services]
    return {f"{prefix}:{call}" for model in models for call in model.operation_names}


for action in sys.argv[1:]:
    if action in NOT_CALLS or action in calls(action.partition(":")[0]):
        print(action)
