"""For each line of input, prints what the account holds as one line of JSON, with names in place of IDs."""

import json
import sys

import boto3

ec2, iam, functions, logs, ssm = map(boto3.client, ["ec2", "iam", "lambda", "logs", "ssm"])


def pick(item, *keys):
    return {key: item.get(key) for key in keys}


def tags(given):
    """Only those of the user."""
    pairs = given.items() if isinstance(given, dict) else [(tag["Key"], tag["Value"]) for tag in given or []]
    return {key: value for key, value in pairs if not key.startswith(("kreach.dev/", "aws:"))}


def policy(document):
    """IAM takes one string for a list of one, and a list in any order."""
    if isinstance(document, dict):
        return {key: policy(value) for key, value in sorted(document.items()) if value != ""}
    return sorted(map(policy, document), key=str) if isinstance(document, list) else document


def role(name):
    found = iam.get_role(RoleName=name)["Role"]
    names = iam.list_role_policies(RoleName=name)["PolicyNames"]
    return {
        "name": name,
        "trust": policy(found["AssumeRolePolicyDocument"]),
        "boundary": found.get("PermissionsBoundary", {}).get("PermissionsBoundaryArn"),
        "tags": tags(found.get("Tags")),
        "policies": [[it, policy(iam.get_role_policy(RoleName=name, PolicyName=it)["PolicyDocument"])] for it in names],
    }


def function(name):
    found = functions.get_function(FunctionName=name)
    settings = found["Configuration"]
    keys = "FunctionName Description Role Runtime Handler Architectures MemorySize Timeout Environment CodeSha256"
    network = [sorted(settings["VpcConfig"][key]) for key in ["SubnetIds", "SecurityGroupIds"]]
    return {**pick(settings, *keys.split()), "network": network, "tags": tags(found.get("Tags"))}


def instance(found):
    user_data = ec2.describe_instance_attribute(InstanceId=found["InstanceId"], Attribute="userData")["UserData"]
    disks = ec2.describe_volumes(VolumeIds=[it["Ebs"]["VolumeId"] for it in found["BlockDeviceMappings"]])["Volumes"]
    return {
        **pick(found, "ImageId", "InstanceType", "SubnetId", "KeyName", "PublicIpAddress"),
        "metadata": pick(found["MetadataOptions"], "HttpTokens", "HttpEndpoint", "HttpPutResponseHopLimit"),
        "profile": found.get("IamInstanceProfile", {}).get("Arn"),
        "groups": sorted({it["GroupId"] for card in found["NetworkInterfaces"] for it in card["Groups"]}),
        "user data": user_data.get("Value"),
        "disks": [pick(disk, "Size", "Encrypted", "VolumeType") for disk in disks],
        "tags": tags(found.get("Tags")),
    }


def rule(found):
    peer = found.get("ReferencedGroupInfo", {}).get("GroupId") or found.get("CidrIpv4") or found.get("CidrIpv6")
    described = {**pick(found, "GroupId", "IsEgress", "IpProtocol", "FromPort", "ToPort"), "peer": peer}
    return {**described, "description": found.get("Description") or None}


def inventory():
    groups = ec2.describe_security_groups()["SecurityGroups"]
    instances = [it for reservation in ec2.describe_instances()["Reservations"] for it in reservation["Instances"]]
    documents = ssm.list_documents(Filters=[{"Key": "Owner", "Values": ["Self"]}])["DocumentIdentifiers"]
    interfaces = ec2.describe_network_interfaces()["NetworkInterfaces"]
    found = {
        "groups": [{**pick(it, "GroupName", "Description", "VpcId"), "tags": tags(it.get("Tags"))} for it in groups],
        "rules": [rule(it) for it in ec2.describe_security_group_rules()["SecurityGroupRules"]],
        "roles": [role(it["RoleName"]) for it in iam.list_roles()["Roles"]],
        "profiles": [
            [it["InstanceProfileName"], [held["RoleName"] for held in it["Roles"]]]
            for it in iam.list_instance_profiles()["InstanceProfiles"]
        ],
        "functions": [function(it["FunctionName"]) for it in functions.list_functions()["Functions"]],
        "interfaces": [it["Description"] for it in interfaces if "Lambda" in it.get("Description", "")],
        "logs": [pick(it, "logGroupName", "retentionInDays") for it in logs.describe_log_groups()["logGroups"]],
        "instances": [instance(it) for it in instances if it["State"]["Name"] != "terminated"],
        "endpoints": [
            {**pick(it, "ServiceName", "VpcEndpointType", "SubnetIds", "PrivateDnsEnabled"), "tags": tags(it["Tags"])}
            for it in ec2.describe_vpc_endpoints()["VpcEndpoints"]
            if it["State"] != "deleted"
        ],
        "documents": [[it["Name"], json.loads(ssm.get_document(Name=it["Name"])["Content"])] for it in documents],
    }
    text = json.dumps(found, sort_keys=True)
    for group in groups:
        text = text.replace(group["GroupId"], group["GroupName"])
    return {kind: sorted(items, key=str) for kind, items in json.loads(text).items()}


for _ in sys.stdin:
    print(json.dumps(inventory()), flush=True)
