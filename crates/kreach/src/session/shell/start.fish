set -e KREACH_START_FILE

# RESTORE
set -g __kreach_kubeconfig $KUBECONFIG

functions --copy fish_prompt __kreach_users_prompt
function fish_prompt
    # First, so that it sees the last command's status.
    set -l prompt (__kreach_users_prompt)
    if test "$KUBECONFIG" = "$__kreach_kubeconfig"
        printf '(%s) ' $KREACH_PROMPT
    else
        printf '(not %s: KUBECONFIG changed) ' $KREACH_PROMPT
    end
    string join \n -- $prompt
end
