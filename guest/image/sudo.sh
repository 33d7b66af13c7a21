#!/bin/sh
# sudo for an image that has none. It asks for no password and keeps the environment, as `sudo -E` does.
# $setpriv is a command that runs setpriv as root.
: "${setpriv:?}"

fail() {
    echo "sudo: $1" >&2
    exit 1
}

user=root group='' shell='' login=''
while getopts :AEHKSbg:iklnp:su:v-: option; do
    case $option in
    u) user=$OPTARG ;;
    g) group=$OPTARG ;;
    s) shell=yes ;;
    i) shell=yes login=-l ;;
    b | \? | :) fail "this image has no sudo, and yolo's stand-in cannot take -${OPTARG:-$option}" ;;
    K | k | l | v) may_idle=yes ;;
    -)
        case $OPTARG in
        user=*) user=${OPTARG#*=} ;;
        group=*) group=${OPTARG#*=} ;;
        shell) shell=yes ;;
        login) shell=yes login=-l ;;
        preserve-env* | set-home | non-interactive | stdin) ;;
        *) fail "this image has no sudo, and yolo's stand-in cannot take --$OPTARG" ;;
        esac
        ;;
    *) ;;
    esac
done
shift $((OPTIND - 1))

found=''
while IFS=: read -r name _ uid gid _ home _; do
    if [ "$user" = "$name" ] || [ "$user" = "#$uid" ]; then
        found=yes
        break
    fi
done </etc/passwd
[ "$found" ] || fail "unknown user $user"

SUDO_UID=$(id -u) SUDO_GID=$(id -g)
export SUDO_USER="${USER-}" SUDO_UID SUDO_GID HOME="$home" USER="$name" LOGNAME="$name"
while case ${1-} in [A-Za-z_]*=*) true ;; *) false ;; esac do
    export "${1?}"
    shift
done

if [ "$login" ]; then cd "$home" 2>/dev/null || true; fi
if [ "$shell" ] && [ $# = 0 ]; then
    set -- /bin/bash $login
elif [ "$shell" ]; then
    # shellcheck disable=SC2016 # The new shell expands it.
    set -- /bin/bash $login -c '"$@"' bash "$@"
elif [ $# = 0 ]; then
    [ "${may_idle-}" ] || fail "a command is needed"
    exit 0
fi
exec $setpriv --reuid "$uid" --regid "${group:-$gid}" --init-groups -- "$@"
