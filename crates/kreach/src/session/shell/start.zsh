ZDOTDIR=$__kreach_users_folder
# macOS's /etc/zshrc has put the history beside this file.
if [[ ${HISTFILE:h} == $__kreach_folder ]]; then HISTFILE=$ZDOTDIR/${HISTFILE:t}; fi
if [[ -f $ZDOTDIR/.zshrc ]]; then source $ZDOTDIR/.zshrc; fi

# RESTORE
__kreach_kubeconfig=$KUBECONFIG
__kreach_label=

# Last before each prompt, because prompt themes rewrite PROMPT and direnv changes KUBECONFIG.
__kreach_prompt() {
  local label="($KREACH_PROMPT) "
  if [[ ${KUBECONFIG-} != $__kreach_kubeconfig ]]; then label="(not $KREACH_PROMPT: KUBECONFIG changed) "; fi
  PROMPT=$label${PROMPT/"$__kreach_label"/}
  __kreach_label=$label
}
precmd_functions+=(__kreach_prompt)
