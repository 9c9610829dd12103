# Which source wins when there are several.

AWS_DEFAULT_PROFILE selects a profile:
  credentials: "[default]\n<one>\n[p]\n<two>"
  env: { AWS_DEFAULT_PROFILE: p }
  logs-in-as: user/two

AWS_PROFILE outranks AWS_DEFAULT_PROFILE:
  credentials: "[p]\n<one>\n[q]\n<two>"
  env: { AWS_DEFAULT_PROFILE: p, AWS_PROFILE: q }
  logs-in-as: user/two

a misspelt AWS_DEFAULT_PROFILE is not the default profile:
  credentials: "[default]\n<one>"
  env: { AWS_DEFAULT_PROFILE: p }
  refused: the AWS profile `p` does not exist

an empty AWS_PROFILE counts as not set:
  credentials: "[default]\n<one>"
  env: { AWS_PROFILE: "" }
  logs-in-as: user/one
  cli-refuses: true

web identity variables outrank the default profile's keys:
  credentials: "[default]\n<one>"
  files: { token: valid-login }
  env: { AWS_WEB_IDENTITY_TOKEN_FILE: token, AWS_ROLE_ARN: <role>/ci }
  logs-in-as: assumed-role/ci/botocore-session-

a profile's role outranks web identity variables:
  config: "[default]\nrole_arn = <role>/dev\nsource_profile = base\n[profile base]\n<one>"
  files: { token: valid-login }
  env: { AWS_WEB_IDENTITY_TOKEN_FILE: token, AWS_ROLE_ARN: <role>/ci }
  logs-in-as: assumed-role/dev/botocore-session-

web identity settings are mixed from the profile and the variables:
  config: "[default]\nweb_identity_token_file = token\nrole_arn = <role>/dev\nrole_session_name = job"
  files: { token: valid-login }
  env: { AWS_ROLE_ARN: <role>/ci }
  logs-in-as: assumed-role/ci/job

a token file with no role does not fall back on keys:
  credentials: "[default]\n<one>"
  files: { token: valid-login }
  env: { AWS_WEB_IDENTITY_TOKEN_FILE: token }
  refused: but no role

a chosen profile outranks every variable:
  credentials: "[p]\n<one>"
  files: { token: valid-login }
  env:
    AWS_ACCESS_KEY_ID: <two.id>
    AWS_SECRET_ACCESS_KEY: <two.secret>
    AWS_WEB_IDENTITY_TOKEN_FILE: token
    AWS_ROLE_ARN: <role>/ci
  profile: p
  logs-in-as: user/one

keys in variables outrank AWS_PROFILE, and AWS_SECURITY_TOKEN outranks AWS_SESSION_TOKEN:
  credentials: "[p]\n<one>"
  env:
    AWS_PROFILE: p
    AWS_ACCESS_KEY_ID: <temporary.id>
    AWS_SECRET_ACCESS_KEY: <temporary.secret>
    AWS_SECURITY_TOKEN: <temporary.token>
    AWS_SESSION_TOKEN: stale
  logs-in-as: user/temporary

half a key in the variables does not fall back on a profile:
  credentials: "[default]\n<one>"
  env: { AWS_ACCESS_KEY_ID: <two.id> }
  refused: AWS_SECRET_ACCESS_KEY is not

keys past AWS_CREDENTIAL_EXPIRATION are refused:
  env:
    AWS_ACCESS_KEY_ID: <one.id>
    AWS_SECRET_ACCESS_KEY: <one.secret>
    AWS_CREDENTIAL_EXPIRATION: "2020-01-01T00:00:00+00:00"
  refused: expired at 2020-01-01

keys in the credentials file outrank a credential_process:
  config: "[default]\ncredential_process = cat keys"
  credentials: "[default]\n<one>"
  files: { keys: <two.json> }
  logs-in-as: user/one

a credential_process outranks keys in the config file:
  config: "[default]\ncredential_process = cat keys\n<one>"
  files: { keys: <two.json> }
  logs-in-as: user/two

a chosen profile with no credentials goes on to the container's:
  config: "[profile p]\nregion = eu-west-1"
  env: { AWS_CONTAINER_CREDENTIALS_FULL_URI: <container> }
  profile: p
  logs-in-as: user/temporary

boto's file outranks the container's role:
  files: { .boto: "[Credentials]\n<one>" }
  env: { AWS_CONTAINER_CREDENTIALS_FULL_URI: <container> }
  logs-in-as: user/one

AWS_CREDENTIAL_FILE outranks boto's file:
  files: { .boto: "[Credentials]\n<one>", ec2: "AWSAccessKeyId=<two.id>\nAWSSecretKey=<two.secret>" }
  env: { AWS_CREDENTIAL_FILE: ~/ec2 }
  logs-in-as: user/two
