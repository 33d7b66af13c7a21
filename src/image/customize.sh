#!/bin/sh
# mmdebstrap's last hook, with the new system's root in $1. It leaves the finished parts in
# /tmp/parts of that system, and uses only that system's tools, so the host needs none of them.
set -eu
root=$1

# Installing the kernel would pull in an initramfs generator that nothing uses.
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
kernel=$(apt-cache depends "$YOLO_KERNEL_PACKAGE" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
(cd "$root/tmp" && apt-get download "$kernel")
# Only for the defaults in its go.env.
go=$(apt-cache depends golang-go | sed -n 's/^ *Depends: \(golang-.*-go\)$/\1/p')
(cd "$root/tmp" && apt-get download "$go")

# Given no mirror, mmdebstrap names its own. This system's sources came from the host.
env -i PATH="$PATH" mmdebstrap --quiet --dry-run --mode=chrootless --variant=custom \
    --skip=update --skip=check/chrootless "$YOLO_SUITE" "$root/tmp/unconfigured"

env -i PATH=/usr/sbin:/usr/bin YOLO_USER="$YOLO_USER" YOLO_UID="$YOLO_UID" \
    YOLO_MODULES="$YOLO_MODULES" YOLO_EXTRACT_KERNEL="$YOLO_EXTRACT_KERNEL" \
    "$(command -v chroot)" "$root" sh -eu <<'IN_SYSTEM'
cd /tmp
dpkg-deb --extract linux-image-*.deb kernel
cp -a kernel/usr/lib/modules /usr/lib/
release=$(ls /usr/lib/modules)
depmod "$release"

mkdir -p parts/modules
sh -c "$YOLO_EXTRACT_KERNEL" sh "kernel/boot/vmlinuz-$release" >parts/kernel

# Numbered, so that the guest loads them in name order.
number=10
for module in $(modprobe --set-version "$release" --show-depends --all $YOLO_MODULES |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    xz -dc "$module" >"parts/modules/$number-$(basename "$module" .xz)"
    number=$((number + 1))
done

# Where each tool downloads from when no setting says otherwise.
sed -n 's/^deb .*\(http[^ ]* [^ ]*\) .*/apt \1/p' unconfigured/etc/apt/sources.list >parts/registries
python3 -B >>parts/registries <<'IN_PYTHON'
from pip._internal.models.index import PyPI
print("pip", PyPI.simple_url)
print("pip-files", f"https://{PyPI.file_storage_domain}/")
IN_PYTHON
registry=$(npm config get registry --cache=/tmp/npm --no-update-notifier)
echo "npm $registry" >>parts/registries
dpkg-deb --fsys-tarfile golang-*.deb | tar -xO --wildcards '*/go.env' |
    sed -n 's/^GOPROXY=\([^,]*\).*/go \1/p; s|^GOSUMDB=|go-sums https://|p' >>parts/registries

useradd --create-home --shell /bin/bash --uid "$YOLO_UID" "$YOLO_USER"
printf '%s ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults !fqdn\n' "$YOLO_USER" >/etc/sudoers.d/yolo
chmod 440 /etc/sudoers.d/yolo
git config --system safe.directory '*'
git config --system --remove-section filter.lfs || true
ln -s python3 /usr/bin/python

# These came from the host, and a mirror's or a proxy's URL may hold a password.
rm -rf /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/auth.conf.d/* \
    /etc/apt/apt.conf.d/*-host /etc/apt/host-ca.pem \
    /etc/resolv.conf /etc/hostname /var/lib/apt/lists/* /var/cache/apt/* /var/log/apt/*
echo yolo >/etc/hostname
printf '127.0.0.1 localhost yolo\n::1 localhost\n' >/etc/hosts

# Uncompressed, because an emulated guest spends longer inflating a file than reading it.
mkfs.erofs --quiet -b 4096 -x -1 --exclude-regex='^/?(dev|proc|run|sys|tmp)/' parts/system /
IN_SYSTEM
