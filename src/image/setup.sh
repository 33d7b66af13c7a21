#!/bin/sh
# mmdebstrap's first hook, with the new system's root in $1, once the host's apt settings are there.
set -eu
if [ -f "$1/etc/apt/host-ca.pem" ]; then
    printf 'Acquire::https::CaInfo "%s/etc/apt/host-ca.pem";\n' "$1" >"$1/etc/apt/apt.conf.d/91-host"
fi
