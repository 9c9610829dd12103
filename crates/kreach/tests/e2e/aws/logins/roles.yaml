# Profiles that assume a role.

every setting of a role is sent:
  config: |
    [profile p]
    role_arn = <role>/partner
    source_profile = base
    external_id = a=b
    duration_seconds = 1800
    role_session_name = me@example.com
  credentials: "[base]\n<one>"
  profile: p
  logs-in-as: assumed-role/partner/me@example.com

a profile may be its own source:
  config: "[default]\nrole_arn = <role>/dev\nsource_profile = default"
  credentials: "[default]\n<one>"
  logs-in-as: assumed-role/dev/botocore-session-

roles are chained, from the credentials file too:
  credentials: |
    [default]
    role_arn = <role>/last
    source_profile = middle
    [middle]
    role_arn = <role>/middle
    source_profile = base
    [base]
    credential_process = cat keys
  files: { keys: <one.json> }
  logs-in-as: assumed-role/last/botocore-session-

a source profile's keys outrank its own role:
  config: "[default]\nrole_arn = <role>/dev\nsource_profile = base\n[profile base]\nrole_arn = <role>/closed\n<one>"
  logs-in-as: assumed-role/dev/botocore-session-

a role with no source does not fall back on the keys beside it:
  config: "[default]\nrole_arn = <role>/dev\n<one>"
  refused: has a role_arn, but no source

a role with two sources is refused:
  config: "[default]\nrole_arn = <role>/dev\nsource_profile = base\ncredential_source = Environment\n[profile base]\n<one>"
  refused: has both source_profile and credential_source

a circle of profiles is refused:
  config: "[default]\nrole_arn = <role>/a\nsource_profile = b\n[profile b]\nrole_arn = <role>/b\nsource_profile = default"
  refused: is in a circle

a chosen profile may take its source from the variables:
  config: "[profile p]\nrole_arn = <role>/dev\ncredential_source = Environment"
  env: { AWS_ACCESS_KEY_ID: <one.id>, AWS_SECRET_ACCESS_KEY: <one.secret> }
  profile: p
  logs-in-as: assumed-role/dev/botocore-session-

a role may take its source from the container:
  config: "[default]\nrole_arn = <role>/dev\ncredential_source = EcsContainer"
  env: { AWS_CONTAINER_CREDENTIALS_FULL_URI: <container> }
  logs-in-as: assumed-role/dev/botocore-session-

a refused web identity does not fall back on keys:
  credentials: "[default]\n<one>"
  files: { token: stale }
  env: { AWS_WEB_IDENTITY_TOKEN_FILE: token, AWS_ROLE_ARN: <role>/ci }
  refused: InvalidIdentityToken
