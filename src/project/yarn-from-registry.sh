#!/bin/sh
# Yarn 1 downloads from the addresses in its lockfile, where npm would use the configured registry.
# This runs it with those of the default registries replaced, and puts the lockfile back.
set -eu
configured=$(sed -n 's|^registry *= *\(http[^$]*[^/[:space:]]\)[/[:space:]]*$|\1/|p' .npmrc ~/.npmrc 2>/dev/null | head -n 1)
[ -n "$configured" ] || exec yarn "$@"
original=$(mktemp)
cp -p yarn.lock "$original"
trap 'cp -p "$original" yarn.lock; rm "$original"' EXIT
awk -v configured="$configured" '
    FILENAME == ARGV[1] { if (/^http/) defaults[$0]; next }
    $1 == "resolved" {
        for (known in defaults)
            if (index($2, "\"" known) == 1) $0 = "  resolved \"" configured substr($2, length(known) + 2)
    }
    { print }' "${0%/*}/../default-registries" "$original" >yarn.lock
yarn "$@"
