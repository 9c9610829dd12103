# How the files are found and read.

a quoted profile name may hold a space:
  config: "[profile 'my prod']\n<one>"
  profile: my prod
  logs-in-as: user/one

the credentials file takes a name as it is written:
  credentials: "[my prod (old)]\n<one>\n[profile p]\n<two>"
  env: { AWS_PROFILE: my prod (old) }
  logs-in-as: user/one

the later of the two headings for the default profile wins:
  config: "[profile default]\n<one>\n[default]\n<two>"
  logs-in-as: user/two

every profile inherits from DEFAULT:
  config: "[DEFAULT]\nrole_arn = <role>/all\nsource_profile = base\n[profile p]"
  credentials: "[base]\n<one>\n[p]\n<two>"
  profile: p
  logs-in-as: assumed-role/all/botocore-session-

keys may be indented, in capitals, and followed by a colon:
  credentials: "  [default] my own\r\n  AWS_ACCESS_KEY_ID: <one.id>\r\n  ; note\r\n  Aws_Secret_Access_Key=<one.secret>\r\n"
  logs-in-as: user/one

a section that is in the file twice is refused:
  credentials: "[default]\n<one>\n[default]\n<two>"
  refused: "credentials, line 4: this section is in the file twice"

a key's halves are not joined across the files:
  config: "[default]\n<one>"
  credentials: "[default]\naws_access_key_id = <two.id>"
  refused: only part of an access key

a session token is not taken from the other file:
  config: "[default]\naws_session_token = stale"
  credentials: "[default]\n<one>"
  logs-in-as: user/one

variables in a file's path are expanded:
  credentials: "[default]\n<one>"
  files: { acme/keys: "[default]\n<two>" }
  env: { AWS_SHARED_CREDENTIALS_FILE: "~/${CLIENT}/keys", CLIENT: acme }
  logs-in-as: user/two

an empty path means no file:
  config: "[default]\n<one>"
  credentials: "[default]\n<two>"
  env: { AWS_SHARED_CREDENTIALS_FILE: "" }
  logs-in-as: user/one

a byte order mark is skipped:
  credentials: "\uFEFF[default]\n<one>"
  logs-in-as: user/one
  cli-refuses: true

a credential_process gets its words with no shell:
  config: "[default]\ncredential_process = cat a&b$c #d"
  files: { a&b$c: "", "#d": <one.json>, a: <two.json> }
  logs-in-as: user/one

a credential_process of another version is refused:
  config: "[default]\ncredential_process = cat keys\n<two>"
  files: { keys: '{"Version": 2, "AccessKeyId": "<one.id>", "SecretAccessKey": "<one.secret>"}' }
  refused: printed no credentials

a quoted services section gives the endpoint:
  config: |
    [default]
    role_arn = <role>/dev
    source_profile = base
    services = our own
    [services "our own"]
    sts =
      endpoint_url = <endpoint>
  credentials: "[base]\n<one>"
  # Were the section missed, no call would get past this proxy.
  env: { AWS_ENDPOINT_URL: "", HTTPS_PROXY: <container>, NO_PROXY: <address> }
  logs-in-as: assumed-role/dev/botocore-session-
