#!/bin/sh
# uv takes each fresh checkout for a changed project, and asks the index for the tools to build it again.
# So `uv run` skips that while no manifest or lockfile is newer than the last `uv sync`.
uv=$(PATH=$(printf %s "$PATH" | sed "s|${0%/*}:||g") command -v uv) || {
    echo 'uv: command not found' >&2
    exit 127
}
synced=.venv/.synced

is_synced() (
    until [ -e "$synced" ]; do
        # A workspace's member has no lockfile, and another project has its own.
        if [ -e uv.lock ] || [ "$PWD" = / ]; then exit 1; fi
        cd ..
    done
    [ -z "$(find uv.lock pyproject.toml ./*/pyproject.toml ./*/*/pyproject.toml -newer "$synced" 2>/dev/null)" ]
)

case ${1:-} in
sync)
    "$uv" "$@" || exit
    case " $* " in *" --dry-run "* | *" --no-"* | *" --only-"* | *" --check "*) rm -f "$synced" ;; *) touch "$synced" ;; esac 2>/dev/null
    exit 0
    ;;
run)
    shift
    # Any other option may ask for something that is not installed.
    for word; do
        case $word in
        --frozen | --locked | -q | --quiet | -m) ;;
        -*) break ;;
        *) is_synced && set -- --no-sync "$@"; break ;;
        esac
    done
    exec "$uv" run "$@"
    ;;
*) exec "$uv" "$@" ;;
esac
