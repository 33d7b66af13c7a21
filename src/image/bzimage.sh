#!/bin/sh
# Both VMMs boot the ELF file inside a bzImage directly, which saves unpacking it at each boot.
set -eu
bzimage=$1
field() { od -An -tu"$2" -j "$1" -N "$2" "$bzimage"; }
start=$((($(field 497 1) + 1) * 512 + $(field 584 4)))
# The payload's last four bytes are its unpacked size.
tail -c +$((start + 1)) "$bzimage" | head -c $(($(field 588 4) - 4)) | zstd -dq
