# shellcheck shell=bash source=/dev/null
if [ -f ~/.bashrc ]; then . ~/.bashrc; fi

# RESTORE
__kreach_kubeconfig=$KUBECONFIG
__kreach_label=

# Last before each prompt, because prompt themes rewrite PS1 and direnv changes KUBECONFIG.
__kreach_prompt() {
  local status=$? label="($KREACH_PROMPT) "
  if [ "${KUBECONFIG-}" != "$__kreach_kubeconfig" ]; then label="(not $KREACH_PROMPT: KUBECONFIG changed) "; fi
  PS1=$label${PS1/"$__kreach_label"/}
  __kreach_label=$label
  return $status
}
if [[ $(declare -p PROMPT_COMMAND 2>/dev/null) == "declare -a"* ]]; then
  PROMPT_COMMAND+=(__kreach_prompt)
else
  # shellcheck disable=SC2128,SC2178,SC2179 # here it is no array
  PROMPT_COMMAND="${PROMPT_COMMAND-}"$'\n'"__kreach_prompt"
  # A shell started from this one does not have the function.
  export -n PROMPT_COMMAND
fi
