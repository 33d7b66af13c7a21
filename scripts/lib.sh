# shellcheck shell=bash
# What the scripts share. Source it.

# Outside the checkout, where the user that root runs the tests as can reach it.
# shellcheck disable=SC2034 # The scripts use it.
TEST_ROOT=${YOLO_TEST_ROOT:-/var/tmp/yolo-test-$(id -u)}

BUILD_PACKAGES=(build-essential pkg-config libcap-ng-dev ca-certificates curl)
RUN_PACKAGES=(git qemu-system-x86 e2fsprogs mmdebstrap uidmap debian-archive-keyring)

say() {
    printf '\n== %s\n' "$*" >&2
}

as_root() {
    if ((EUID == 0)); then
        PATH=$PATH:/usr/sbin "$@"
    else
        sudo "$@"
    fi
}

# Installs those of the named Debian packages that are missing, and says so first.
install_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing with apt, as root: ${missing[*]}"
    as_root apt-get update -q
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
}

# Installs what building and running yolo need, and any further packages named.
install_prerequisites() {
    # Many people have an npm that apt does not know of.
    command -v npm >/dev/null || set -- "$@" npm
    install_packages "${BUILD_PACKAGES[@]}" "${RUN_PACKAGES[@]}" "$@"
    install_rust
}

is_debian_12() {
    grep -qx VERSION_CODENAME=bookworm /etc/os-release
}

has_recent_rust() {
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    found=$(cargo --version 2>/dev/null | cut -d ' ' -f 2) || return
    printf '%s\n' "$needed" "$found" | sort --version-sort --check=quiet
}

install_rust() {
    has_recent_rust && return
    export PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    has_recent_rust && return
    if command -v rustup >/dev/null; then
        say "Installing the stable Rust toolchain with rustup"
        rustup toolchain install stable
        export RUSTUP_TOOLCHAIN=stable
    elif is_debian_12; then
        # Debian 12 keeps a current toolchain under these names.
        install_packages cargo-web rustc-web rust-web-clippy rustfmt-web
    else
        say "Installing Rust with rustup, into ${CARGO_HOME:-$HOME/.cargo}"
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y
    fi
    hash -r
    has_recent_rust || {
        echo "error: yolo needs a newer Rust than $(cargo --version); see rust-version in Cargo.toml" >&2
        return 1
    }
}
