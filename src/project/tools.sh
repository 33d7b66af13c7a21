# shellcheck shell=sh
# The start of the script that installs tools in a guest. tools.rs puts its variables before this, and
# runtimes.sh, managers.sh and the calls after it. It is plain sh, because an image may have no bash.
set -eu

note() { printf '%s%s\n' "$NOTE" "$1"; }

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

packages() {
    has apt-get || fail "\`packages\` needs apt-get, which this image lacks; install them in \`setup\` instead"
    echo "installing $*"
    as_root apt-get -qq -o APT::Update::Error-Mode=any update
    # Without these options, apt reads an unknown name as a regular expression.
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
        -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=false -o Dpkg::Options::=--force-unsafe-io "$@"
    as_root apt-get clean
}

begin() {
    as_root install -d -o "$(id -u)" -g "$(id -g)" "$PREFIX"
    # On the same file system as the tools, so that they are linked into place and not copied.
    work=$PREFIX/downloads
    mkdir -p "$PREFIX/bin" "$work"
    trap 'rm -rf "$work"' EXIT
    PATH=$PREFIX/bin:$(printf %s "$PATH" | sed "s|$PREFIX/python/bin:||")
    export npm_config_cache="$work/npm" PIP_NO_CACHE_DIR=1 UV_CACHE_DIR="$work/uv-cache"
}

# Only these programs get on the PATH: a conda package brings its own openssl, ld and the like.
expose() {
    for program; do
        if [ -e "$program" ]; then ln -sf "$program" "$PREFIX/bin/"; fi
    done
}

# Whether version $2 starts with the numbers $1.
is_of() { case $2. in "$1".*) ;; *) [ -z "$1" ] ;; esac }

# Of the versions on standard input: the newest that starts with $1, or else, among those that share the
# most numbers with it, the next newer, or else the next older.
nearest() {
    awk -v wanted="$1" '
        function rank(parts) { return parts[1] * 1e8 + parts[2] * 1e4 + parts[3] }
        BEGIN { length_wanted = split(wanted, want, "."); most = -1 }
        $1 ~ /^[0-9]+(\.[0-9]+)*$/ {
            split($1, have, ".")
            for (shared = 0; shared < length_wanted && have[shared + 1] == want[shared + 1]; ) shared++
            score = rank(have)
            if (shared < length_wanted && score > rank(want)) score = 1e14 - score
            if (shared > most || (shared == most && score > best)) { most = shared; best = score; choice = $1 }
        }
        END { print choice }'
}

# Sets $version to the nearest to $2 in the file $3.
choose() {
    version=$(nearest "$2" <"$3")
    [ -n "$version" ] || fail "the registry lists no version of $1"
}

announce() { is_of "$2" "$version" || note "$1 $2 cannot be had, so $1 $version is used"; }
