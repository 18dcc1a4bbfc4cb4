#!/usr/bin/env bash
# EC2 user data for a g7e with Amazon Linux 2023 and NVIDIA's driver. Safe to run again, which upgrades.
# Weights, engines and uploads go to /var/lib/avgate on the EBS root volume. No EBS volume is ever formatted.
set -euo pipefail

# Where avgate's source is: a git URL, s3://BUCKET/KEY made by `git archive --format=tar.gz`, or a folder.
AVGATE_SOURCE=${AVGATE_SOURCE:-}
# For a git URL: the branch, tag or commit.
AVGATE_REF=${AVGATE_REF:-HEAD}
# `serve`, or `worker` for a node behind a gateway elsewhere.
AVGATE_ROLE=${AVGATE_ROLE:-serve}

root=${AVGATE_ROOT:-} # a folder that stands for /, in tests

fail() {
    echo "avgate: $*" >&2
    exit 1
}

[[ $AVGATE_SOURCE ]] || fail "set AVGATE_SOURCE at the top of the user data."
[[ $AVGATE_ROLE =~ ^(serve|worker)$ ]] || fail "AVGATE_ROLE is serve or worker."
drivers=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader) ||
    fail "no NVIDIA driver answers. Launch the Deep Learning Base OSS Nvidia Driver GPU AMI."
((${drivers%%.*} >= 580)) || fail "NVIDIA driver ${drivers%%.*} is too old: the engines need 580 or later."

# Triton compiles C against Python's headers when a model starts. At first boot, dnf may be locked.
for attempt in 1 2 3 4 5; do
    dnf install -y -q python3.12 python3.12-devel gcc gcc-c++ git-core e2fsprogs diffutils && break
    ((attempt < 5)) || fail "dnf could not install the packages."
    sleep 15
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
checkout=$work
if [[ -d $AVGATE_SOURCE ]]; then
    checkout=$AVGATE_SOURCE
elif [[ $AVGATE_SOURCE == s3://* ]]; then
    aws s3 cp "$AVGATE_SOURCE" - | tar -xz -C "$work"
else
    git -C "$work" init --quiet
    git -C "$work" fetch --quiet --depth 1 -- "$AVGATE_SOURCE" "$AVGATE_REF"
    git -C "$work" checkout --quiet FETCH_HEAD
fi
[[ -f $checkout/deploy/systemd/install.sh ]] || fail "AVGATE_SOURCE does not hold avgate's source."

# User data runs once, and the instance store is empty after every stop, so a unit prepares it at each boot.
install -D -m 755 "$checkout/deploy/aws/mount-cache.sh" "$root/usr/local/sbin/avgate-mount-cache"
install -D -m 644 "$checkout/deploy/aws/avgate-cache.service" "$root/etc/systemd/system/avgate-cache.service"
systemctl daemon-reload
systemctl enable avgate-cache.service

PYTHON=python3.12 bash "$checkout/deploy/systemd/install.sh" "$AVGATE_ROLE"
