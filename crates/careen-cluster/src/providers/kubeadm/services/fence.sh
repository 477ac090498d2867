#!/bin/sh
# Stops a member that a restore has left out. Two such members would have a quorum of the old etcd, and serve its data.
# /etc/careen/members has this member's name, and then the URL of each other member's API server.
set -eu
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

is_left_out() {
    read -r name
    while read -r server; do
        kubectl --kubeconfig /etc/kubernetes/admin.conf --server "$server" --request-timeout 2s \
            get --raw /api/v1/namespaces/kube-system/configmaps/careen-left-out 2>/dev/null | grep -qF "\"$name\"" && return
    done
    return 1
}

[ -e /etc/careen/joined ] || exit 0
is_left_out </etc/careen/members || exit 0
echo "a restore has left this member out, so it serves no more; careen resets it when it takes the host again"
# Its data stays, since it may be newer than the backup.
touch /etc/careen/fenced
systemctl stop --no-block kubelet keepalived || true
systemctl -q is-active containerd || exit 0
static='labels."io.kubernetes.pod.name"~="^(etcd|kube-(apiserver|controller-manager|scheduler))-"'
for task in $(ctr --namespace k8s.io containers list --quiet "$static"); do
    ctr --namespace k8s.io tasks kill --signal KILL "$task" 2>/dev/null || true
done
