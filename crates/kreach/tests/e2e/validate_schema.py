"""Prints, for each YAML file named, whether the JSON Schema on standard input accepts it."""

import json
import sys
from pathlib import Path

import yaml
from jsonschema import Draft7Validator

schema = json.load(sys.stdin)
Draft7Validator.check_schema(schema)
validator = Draft7Validator(schema)
print(json.dumps([validator.is_valid(yaml.safe_load(Path(name).read_text())) for name in sys.argv[1:]]))
