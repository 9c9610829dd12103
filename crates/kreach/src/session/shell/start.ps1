# PowerShell runs this after the user's profiles.
# RESTORE
$env:KREACH_START = $null
$global:KreachUsersPrompt = $function:prompt
function global:prompt {
    # The user's prompt goes first, since it may show the status of the last command.
    $theirs = & $global:KreachUsersPrompt
    "($env:KREACH_PROMPT) $theirs"
}
