"""Makes each call that kreach makes, with Outscale's own SDK, which checks requests against Outscale's API model."""

from osc_sdk_python import Gateway
from requests import HTTPError

api = Gateway()


def refusal(call, **parameters):
    try:
        call(**parameters)
    except HTTPError as error:
        return error.response.status_code, error.response.json()["Errors"][0]["Code"]
    raise AssertionError(f"{parameters} was accepted")


first = api.ReadNatServices(Filters={"NetIds": ["vpc-1"]}, ResultsPerPage=1000)
second = api.ReadNatServices(Filters={"NetIds": ["vpc-1"]}, ResultsPerPage=1000, NextPageToken=first["NextPageToken"])
assert [nat["NatServiceId"] for nat in first["NatServices"] + second["NatServices"]] == ["nat-1", "nat-2", "nat-3"]
assert api.ReadNets(Filters={"NetIds": ["vpc-1"]})["Nets"][0]["IpRange"] == "10.0.0.0/16"
assert api.ReadLoadBalancers()["LoadBalancers"][0]["SecurityGroups"] == ["sg-1"]
assert api.ReadQuotas(Filters={"QuotaNames": ["vpc_sg_rule_limit"]})["QuotaTypes"][0]["Quotas"][0]["MaxValue"] == 0

rule = {"SecurityGroupId": "sg-1", "Flow": "Inbound", "IpProtocol": "tcp", "FromPortRange": 6443, "ToPortRange": 6443}
api.CreateSecurityGroupRule(**rule, IpRange="8.8.8.8/32")
api.CreateSecurityGroupRule(**rule, IpRange="9.9.9.9/32")
api.DeleteSecurityGroupRule(**rule, IpRange="8.8.8.8/32")
assert refusal(api.CreateSecurityGroupRule, **rule, IpRange="9.9.9.9/32")[0] == 409
assert refusal(api.CreateSecurityGroupRule, **rule | {"SecurityGroupId": "sg-9"}, IpRange="9.9.9.9/32") == (400, "5020")

tagging = {"ResourceIds": ["sg-1"], "Tags": [{"Key": "Name", "Value": "api"}]}
api.CreateTags(**tagging)
[group] = api.ReadSecurityGroups(Filters={"Tags": ["Name=api"]})["SecurityGroups"]
assert group["InboundRules"][0]["IpRanges"] == ["9.9.9.9/32"]
api.DeleteTags(**tagging)
assert api.ReadSecurityGroups(Filters={"Tags": ["Name=api"]})["SecurityGroups"] == []

assert refusal(Gateway(secret_key="wrong").ReadNets) == (401, "1")
assert refusal(api.ReadVms) == (401, "4")
