"""Makes the EKS and NAT gateway calls that kreach makes, with AWS's own SDK."""

import boto3

eks = boto3.client("eks")


def refusal(cidrs):
    try:
        eks.update_cluster_config(name="prod", resourcesVpcConfig={"publicAccessCidrs": cidrs})
    except (eks.exceptions.InvalidParameterException, eks.exceptions.ResourceInUseException) as error:
        return str(error)
    raise AssertionError(f"{cidrs} was accepted")


assert "already at the desired configuration" in refusal(["0.0.0.0/0"])
assert "not allowed in publicAccessCidrs" in refusal(["10.0.0.0/8"])
update = eks.update_cluster_config(name="prod", resourcesVpcConfig={"publicAccessCidrs": ["81.2.69.0/24"]})["update"]
assert update["status"] == "InProgress"
assert "ResourceInUseException" in refusal(["9.9.9.9/32"])
assert eks.describe_update(name="prod", updateId=update["id"])["update"]["status"] == "Successful"

arn = eks.describe_cluster(name="prod")["cluster"]["arn"]
eks.tag_resource(resourceArn=arn, tags={"a/b": "1", "c": "2"})
eks.untag_resource(resourceArn=arn, tagKeys=["a/b"])
assert eks.describe_cluster(name="prod")["cluster"]["tags"] == {"c": "2"}

assert eks.describe_cluster(name="prod")["cluster"]["remoteNetworkConfig"]["remoteNodeNetworks"][0]["cidrs"]
gateway = boto3.client("ec2").describe_nat_gateways()["NatGateways"][0]
assert (gateway["AvailabilityMode"], gateway["AutoScalingIps"]) == ("regional", "enabled")

paginator = boto3.client("ec2").get_paginator("describe_nat_gateways")
pages = paginator.paginate(Filter=[{"Name": "vpc-id", "Values": ["vpc-1"]}])
assert list(pages.search("NatGateways[].NatGatewayAddresses[].PublicIp")) == ["52.0.0.10"]
