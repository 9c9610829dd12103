"""Reads, with AWS's own SDK, the replies that models.rs arranges."""

import boto3


def every(service, call, path, **arguments):
    return list(boto3.client(service).get_paginator(call).paginate(**arguments).search(path))


web, api = every("elbv2", "describe_load_balancers", "LoadBalancers")
assert (web["SecurityGroups"], api["VpcId"]) == (["sg-9"], "vpc-1")
assert api["EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"] == "off"
assert api["IpAddressType"] == "dualstack"
listeners = every("elbv2", "describe_listeners", "Listeners", LoadBalancerArn=api["LoadBalancerArn"])
assert listeners == [{"Protocol": "UDP", "Port": 53}, {"Protocol": "TCP", "Port": 443}]
ports = "LoadBalancerDescriptions[].ListenerDescriptions[].Listener.LoadBalancerPort"
assert every("elb", "describe_load_balancers", ports) == [80, 8443]

ec2 = boto3.client("ec2")
assert ec2.describe_security_groups()["SecurityGroups"][0]["MaxRules"] == 4
assert not ec2.describe_security_group_rules().get("SecurityGroupRules")
(vpc,) = ec2.describe_vpcs()["Vpcs"]
assert vpc["CidrBlockAssociationSet"][1]["CidrBlockState"] == {"State": "disassociated"}
block = {"Ipv6CidrBlock": "2600:1f00::/56", "Ipv6CidrBlockState": {"State": "associated"}}
assert vpc["Ipv6CidrBlockAssociationSet"][0] == block
