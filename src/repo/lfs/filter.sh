#!/bin/sh
# The guest's LFS filter. It swaps the pointers and contents that the host served, and lets anything else
# through, because the host makes the pointers of new contents.
# usage: filter.sh clean|smudge GIT_DIR STORE...
set -eu
direction=$1 input=$2/lfs-input-$$
shift 2
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(wc -c <"$input")
if [ "$direction" = clean ]; then
    hash=$(sha256sum <"$input")
    hash=${hash%% *}
elif [ "$size" -lt 1024 ] && { read -r version && read -r oid; } <"$input" && [ "${version%% *}" = version ]; then
    hash=${oid#oid sha256:}
else
    hash=
fi
rest=${hash#??}
for store; do
    object=$store/objects/${hash%"$rest"}/${rest%"${rest#??}"}/$hash
    if [ -f "$object" ] && [ "$direction" = clean ] && [ "$size" -gt 0 ]; then
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n' "$hash" "$size"
        exit
    elif [ -f "$object" ]; then
        cat "$object"
        exit
    fi
done
cat "$input"
