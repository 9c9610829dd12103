"""Puts secrets where the reference tests look for them, with AWS's own client."""

import base64
import json
import sys

import boto3


def wrap(key):
    kms = boto3.client("kms")
    kms.create_alias(AliasName="alias/stack", TargetKeyId=kms.create_key()["KeyMetadata"]["KeyId"])
    sealed = kms.encrypt(KeyId="alias/stack", Plaintext=base64.b64decode(key), EncryptionContext={"team": "data"})
    return base64.b64encode(sealed["CiphertextBlob"]).decode()


def store(objects):
    """Returns the ARN of prod/login."""
    s3 = boto3.client("s3", config=boto3.session.Config(request_checksum_calculation="when_required"))
    s3.create_bucket(Bucket="state", CreateBucketConfiguration={"LocationConstraint": s3.meta.region_name})
    for key, content in json.loads(objects).items():
        s3.put_object(Bucket="state", Key=key, Body=content)
    boto3.client("ssm").put_parameter(Name="/prod/word", Value="secure", Type="SecureString")
    secrets = boto3.client("secretsmanager")
    secrets.create_secret(Name="prod/binary", SecretBinary=b"bytes")
    return secrets.create_secret(Name="prod/login", SecretString='{"user": "ops", "port": 22}')["ARN"]


if __name__ == "__main__":
    print({"wrap": wrap, "store": store}[sys.argv[1]](sys.stdin.read()))
