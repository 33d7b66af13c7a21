# shellcheck shell=sh disable=SC2154 # tools.sh sets the variables.
# Package managers from npm and pip.

npm_install() { npm install --global --prefix "$PREFIX/$1" --no-audit --no-fund --loglevel=error "$2@$3"; }
npm_versions() { npm view --json "$1" versions | tr -d ' ",'; }

# These use the system's own Python, since a pinned one may be too old for them.
pip_install() { python3 -m pip install --quiet --no-compile --target "$PREFIX/$1" "$2==$3.*"; }
pip_versions() { python3 -m pip index versions "$1" | sed -n 's/^Available versions://p' | tr , '\n'; }

# uv installs Poetry's forty packages much sooner than pip does.
uv_install() {
    has uv || [ -e "$work/uv" ] || pip_install downloads/uv uv "$UV_VERSION"
    PATH=$PATH:$work/uv/bin UV_TOOL_DIR=$PREFIX/$1 UV_TOOL_BIN_DIR=$PREFIX/$1/bin uv tool install --quiet \
        --python "$(python3 -c 'import sys; print(sys.executable)')" "$2==$3.*"
}
uv_versions() { pip_versions "$1"; }

# Installs the program $2 with the installer $1, from the package $3 near version $4.
manager() {
    echo "installing $2 $4"
    version=$4
    if ! "$1_install" "$2" "$3" "$4" >"$work/log" 2>&1; then
        # A registry that cannot be reached lists nothing, so no other version is tried.
        "$1_versions" "$3" >"$work/versions" || true
        [ -s "$work/versions" ] || cat "$work/log" >&2
        choose "$2" "$4" "$work/versions"
        "$1_install" "$2" "$3" "$version"
        announce "$2" "$4"
    fi
    expose "$PREFIX/$2"/bin/*
    hash -r
}

# As `manager`, on an image, whose own programs stand. $5 is `true` if the project pins the version.
manager_if_missing() {
    present=$(cd / && "$2" --version 2>/dev/null | sed -n '1s/^[^0-9]*\([0-9.]*\).*/\1/p') || true
    # Yarn 1 and its successors share only their name.
    if [ "$2" = yarn ] && [ "$3" != yarn ] && is_of 1 "$present"; then present=; fi
    if [ -n "$present" ]; then
        [ "$5" != true ] || is_of "$4" "$present" || note "the image's $2 $present is used, and not $2 $4"
    elif { [ "$1" = npm ] && has npm; } || { [ "$1" != npm ] && python3 -m pip --version >/dev/null 2>&1; }; then
        manager "$@"
    else
        note "$2 is not installed, because the image has neither it nor the npm or pip to install it with"
    fi
}

# Or pnpm would download the version that package.json names, where another is used.
settle_pnpm() {
    mkdir -p "$HOME/.config/pnpm"
    echo 'manage-package-manager-versions=false' >>"$HOME/.config/pnpm/rc"
    echo 'pmOnFail: ignore' >>"$HOME/.config/pnpm/config.yaml"
}

# The registry of the command $@ when no setting names one.
default_registry() { (cd / && env -i PATH="$PATH" HOME="$work" "$@" config get registry | sed -n '$s|/*$|/|p'); }

add_yarn_from_registry() {
    {
        default_registry yarn --no-default-rc --silent
        default_registry npm --globalconfig "$work/none"
    } >"$PREFIX/default-registries"
    printf '%s' "$YARN_FROM_REGISTRY" >"$PREFIX/bin/yarn-from-registry"
    chmod +x "$PREFIX/bin/yarn-from-registry"
}

# In a folder of its own, which comes before even a uv in the project's environment.
wrap_uv() {
    mkdir -p "$PREFIX/first"
    printf '%s' "$UV_WRAPPER" >"$PREFIX/first/uv"
    chmod +x "$PREFIX/first/uv"
}

add_poetry_plugin() {
    for site in "$PREFIX"/poetry/poetry/lib/python*/site-packages; do
        # An image's own Poetry is left as it is.
        [ -d "$site" ] || return 0
        about=$site/yolo_index-1.dist-info
        mkdir "$about"
        printf '%s' "$POETRY_PLUGIN" >"$site/yolo_index.py"
        printf 'Metadata-Version: 2.1\nName: yolo-index\nVersion: 1\n' >"$about/METADATA"
        printf '[poetry.plugin]\nyolo-index = yolo_index:PipIndex\n' >"$about/entry_points.txt"
    done
}
