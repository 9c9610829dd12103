# The user's .zshenv may move ZDOTDIR, and zsh must still come back here for .zshrc.
__kreach_folder=$ZDOTDIR
ZDOTDIR=${KREACH_ZDOTDIR:-$HOME}
unset KREACH_ZDOTDIR
if [[ -f $ZDOTDIR/.zshenv ]]; then source $ZDOTDIR/.zshenv; fi
if [[ -o interactive ]]; then
  __kreach_users_folder=$ZDOTDIR
  ZDOTDIR=$__kreach_folder
else
# RESTORE
fi
