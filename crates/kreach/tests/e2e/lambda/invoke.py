"""Invokes the relay with boto3, and reads its reply with none of kreach's code.

Arguments: `streamed` or `whole`, the function's name, and the payload. Prints one line for each frame.
"""

import struct
import sys

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError


def invoke(delivery, function, payload):
    client = boto3.client("lambda", config=Config(retries={"total_max_attempts": 1}))
    if delivery == "whole":
        reply = client.invoke(FunctionName=function, Payload=payload)
        return reply["Payload"].read(), reply.get("FunctionError")
    *chunks, last = client.invoke_with_response_stream(FunctionName=function, Payload=payload)["EventStream"]
    return b"".join(chunk["PayloadChunk"]["Payload"] for chunk in chunks), last["InvokeComplete"].get("ErrorCode")


def print_frames(output):
    assert output.startswith(b"kreach\x01"), output[:80]
    position = 7
    while position < len(output):
        kind, length = struct.unpack_from(">cI", output, position)
        position += 5 + length
        if kind != b"P":
            print(kind.decode(), output[position - length : position].decode())


try:
    output, error = invoke(*sys.argv[1:])
except ClientError as refusal:
    sys.exit(f"refused: {type(refusal).__name__}")
if error:
    sys.exit(f"failed: {error}")
print_frames(output)
