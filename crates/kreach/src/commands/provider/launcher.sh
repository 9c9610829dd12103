#!/bin/sh
# Starts the provider that `kreach provider install` put in terraform.d/kreach/VERSION/PLATFORM.
# Lock files hold this script's checksum, so it must never change within a version.
package=$(cd -P -- "${0%/*}" && pwd) || exit
platform=${package##*/}
version=${package%/*}
version=${version##*/}
# The first is beside the plugins folder that this script is in. Terraform may have copied it out of there.
for home in "$package/../../../../../.." "$PWD/terraform.d" "$HOME/.terraform.d"; do
    program=$home/kreach/$version/$platform/terraform-provider-kreach_v$version
    [ -x "$program" ] && exec "$program" "$@"
done
echo "kreach $version for $platform is not installed; run: kreach provider install"
exit 1
