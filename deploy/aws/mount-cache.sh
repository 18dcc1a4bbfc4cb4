#!/usr/bin/env bash
# Mounts the instance store on /var/cache/avgate. It formats only an instance-store disk that is blank.
# Nothing goes in fstab, where a wiped disk would hold up the next boot.
set -euo pipefail

root=${AVGATE_ROOT:-} # a folder that stands for /, in tests
cache=$root/var/cache/avgate
prepared=$root/opt/dlami/nvme # where the Deep Learning AMIs mount the instance store themselves
label=avgate-cache

# A probe that fails means "not blank".
is_blank() {
    local uses signatures
    uses=$(lsblk --noheadings --raw --output TYPE,MOUNTPOINT "$1") || return
    [[ ${uses// /} == disk ]] || return # no partition, volume or mount
    signatures=$(wipefs --no-act "$1") || return
    [[ -z $signatures ]] && cmp --silent --bytes=$((16 << 20)) "$1" /dev/zero
}

use() {
    mount -o noatime,nodev,nosuid "$1" "$cache"
    echo "The caches are on $1."
    exit
}

mkdir -p "$cache"
if mountpoint -q "$cache"; then
    exit
fi
if mountpoint -q "$prepared"; then
    mkdir -p "$prepared/avgate"
    mount --bind "$prepared/avgate" "$cache"
    echo "The caches are in $prepared/avgate."
    exit
fi

mapfile -t disks < <(lsblk --nodeps --noheadings --paths --output NAME,MODEL |
    awk '/Amazon EC2 NVMe Instance Storage/ {print $1}')
for disk in "${disks[@]}"; do # after a reboot, it is still ours
    if [[ $(blkid --probe --match-tag LABEL --output value "$disk") == "$label" ]]; then
        use "$disk"
    fi
done
for disk in "${disks[@]}"; do
    if is_blank "$disk"; then
        mkfs.ext4 -q -m 0 -E nodiscard -L "$label" "$disk"
        use "$disk"
    fi
    echo "$disk is in use or holds data, and is left alone."
done
echo "No instance store is free, so the caches stay on the root volume."
