# shellcheck shell=sh source=/dev/null
ENV=$KREACH_ENV
unset KREACH_ENV
if [ -f "$ENV" ]; then . "$ENV"; fi

# RESTORE
PS1="($KREACH_PROMPT) ${PS1-}"
