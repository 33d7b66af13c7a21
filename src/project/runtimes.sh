# shellcheck shell=sh disable=SC2154 # tools.sh sets the variables.
# Runtimes from conda-forge, for the base system only.

download() {
    curl -fsSL --retry 2 -o "$work/download" "${YOLO_CONDA_CHANNEL%/}/$1"
    echo "$2  $work/download" | sha256sum --check --status || fail "$1 does not have the hash $2"
}

mamba() {
    if [ ! -e "$work/bin/micromamba" ]; then
        [ -n "${YOLO_CONDA_CHANNEL:-}" ] || fail "no conda-forge channel is known; see docs/registries.md"
        download "$MICROMAMBA" "$MICROMAMBA_SHA256"
        tar -xjf "$work/download" -C "$work" bin/micromamba
    fi
    HOME=$work "$work/bin/micromamba" "$@" --no-rc --root-prefix "$work/mamba" --repodata-ttl 86400 \
        --override-channels --channel "${YOLO_CONDA_CHANNEL%/}" --ssl-verify "$SSL_CERT_FILE"
}

# Writes "VERSION NAME FILE HASH" for each build that matches $1 to $work/builds, the best build last.
search() {
    mamba search --json "$1" >"$work/found" || fail "cannot read the conda-forge channel"
    python3 -ISB - "$work/found" >"$work/builds" <<'IN_PYTHON'
import json, sys
builds = json.load(open(sys.argv[1]))["result"]["pkgs"]
for it in sorted(builds, key=lambda it: ("nocgo" not in str(it["depends"]), it["build_number"], it["fn"])):
    print(it["version"], it["name"], it["subdir"] + "/" + it["fn"], it["sha256"])
IN_PYTHON
}

# Installs the package $2 near version $3 into the folder $4, with the libraries that it needs.
create() {
    echo "installing $1${3:+ $3}"
    search "$2"
    for _ in 1 2 3; do
        choose "$1" "$3" "$work/builds"
        if mamba create --yes --quiet --no-pyc --prefix "$4" "$2==$version" >"$work/log" 2>&1; then
            rm -rf "$4/share/doc" "$4/share/man" "$4/man"
            announce "$1" "$3"
            return
        fi
        grep -qi 'could not solve' "$work/log" || break
        sed -i "/^$version /d" "$work/builds"
    done
    cat "$work/log" >&2
    fail "cannot install $1 $version"
}

find_build() { awk -v key="$version $1 " 'index($0, key) == 1 { build = $3 " " $4 } END { print build }' "$work/builds"; }

# Unpacks the package $1 into the folder $2, without the compilers that it asks for, which the system has,
# and without its documentation, which is most of Rust's files.
unpack() {
    build=$(find_build "$1")
    download "${build% *}" "${build#* }"
    mkdir -p "$2"
    # shellcheck disable=SC2016 # bash expands these.
    bash -o pipefail -c 'case $1 in *.conda) unzip -p "$2" "pkg-*" | zstd -d ;; *) bzip2 -dc "$2" ;; esac |
        tar -x -C "$3" --anchored --exclude={info,share/doc,share/man,go/test,go/api}' \
        unpack "${build% *}" "$work/download" "$2"
}

install_node() {
    if [ -n "$1" ] && is_of "$1" "$(node --version | tr -d v)"; then
        # Variables name this folder for Node's headers.
        ln -s /usr "$PREFIX/node"
        return
    fi
    create Node nodejs "$1" "$PREFIX/node"
    expose "$PREFIX/node/bin/node" "$PREFIX/node/bin/npm" "$PREFIX/node/bin/npx"
    hash -r
}

install_python() {
    if [ -n "$1" ] && is_of "$1" "$(python3 -V | cut -d' ' -f2)"; then return; fi
    create Python python "$1" "$PREFIX/python"
    # This folder is on the PATH, for the programs that pip adds to it.
    find "$PREFIX/python/bin" -mindepth 1 ! -name 'python*' ! -name 'pip*' -delete
}

# After the version come the packages of further targets and components.
install_rust() {
    echo "installing Rust${1:+ $1}"
    search 'rust*'
    library=rust-std-$(uname -m)-unknown-linux-gnu
    awk -v library="$library" '$2 == "rust" { compiler[$1] } $2 == library { standard[$1] }
        END { for (version in compiler) if (version in standard) print version }' "$work/builds" >"$work/versions"
    choose Rust "$1" "$work/versions"
    announce Rust "$1"
    shift
    for package in rust "$library" "$@"; do
        if [ -n "$(find_build "$package")" ]; then
            unpack "$package" "$PREFIX/rust"
        else
            note "$package $version cannot be had, and is left out"
        fi
    done
    expose "$PREFIX"/rust/bin/*
}

install_go() {
    echo "installing Go${1:+ $1}"
    search go
    choose Go "$1" "$work/builds"
    announce Go "$1"
    unpack go "$PREFIX/go"
    expose "$PREFIX/go/bin/go" "$PREFIX/go/bin/gofmt"
    # This Go looks for conda's C compilers by name.
    for pair in cc:gcc c++:g++; do
        ln -sf "/usr/bin/${pair#*:}" "$PREFIX/bin/$(uname -m)-conda-linux-gnu-${pair%:*}"
    done
}
