# shellcheck shell=sh disable=SC2034
# What careen does on a host, as root: host.sh OWNER COMMAND ARGUMENT... The owner is a cluster's ID and a machine's name.
# That script is this file and the others of its folder, joined.
# Files and secrets come on standard input. Each command may be cut off anywhere, and run again.
set -eu
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C DEBIAN_FRONTEND=noninteractive
umask 022

OWNER=$1
shift
OURS=/etc/careen
# Anything in the cache may be deleted at any time. What the node needs to boot is in the store.
CACHE=/var/cache/careen
STORE=/var/lib/careen
MANIFESTS=/etc/kubernetes/manifests
# Raise the number whenever build_layer changes: machines may share a cache that outlives them.
LAYER=layer-2.tar
KEY_MARK='careen-managed'
LINKED='kubeadm kubelet kubectl etcdctl etcdutl'

fail() {
    echo "$1" >&2
    exit 1
}

is_in_container() {
    [ -e /run/systemd/container ]
}

# unpack: a tar of careen's files, with paths from the root. Prints those that have changed.
unpack() {
    staged=$(mktemp -d)
    tar -x -m -C "$staged"
    (cd "$staged" && find . -type f) | while read -r file; do
        file=${file#.}
        cmp -s "$staged$file" "$file" && continue
        mkdir -p "$(dirname "$file")"
        cp -p "$staged$file" "$file.careen" && mv "$file.careen" "$file"
        echo "$file"
    done
    rm -rf "$staged"
}
