# shellcheck shell=sh
# A member's etcd.

etcd() {
    pki=/etc/kubernetes/pki/etcd
    ETCDCTL_API=3 etcdctl --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key "$@"
}

etcd_version() {
    pki=/etc/kubernetes/pki/etcd
    kubectl --kubeconfig /dev/null --server https://127.0.0.1:2379 --certificate-authority $pki/ca.crt --request-timeout 5s \
        --client-certificate $pki/healthcheck-client.crt --client-key $pki/healthcheck-client.key get --raw /version
}

# upgrade_etcd VERSION: with a tar of kubeadm's config. If the new etcd does not come up, the old one is put back.
upgrade_etcd() {
    unpack >/dev/null
    grep -qF "/etcd:$1-" "$MANIFESTS/etcd.yaml" || cp "$MANIFESTS/etcd.yaml" "$OURS/etcd.before.yaml"
    kubeadm init phase etcd local --config "$OURS/kubeadm.yaml" >/dev/null
    rm "$OURS/kubeadm.yaml"
    deadline=$(($(date +%s) + 300))
    until etcd_version 2>/dev/null | grep -qF "\"etcdserver\":\"$1\"" && etcd endpoint health >/dev/null 2>&1; do
        if [ "$(date +%s)" -gt $deadline ]; then
            mv "$OURS/etcd.before.yaml" "$MANIFESTS/etcd.yaml"
            fail "etcd $1 was not healthy after five minutes, so the one before it is put back"
        fi
        sleep 1
    done
    rm -f "$OURS/etcd.before.yaml"
}

snapshot() {
    file=$(mktemp -d)/etcd.db
    etcd snapshot save "$file" >&2
    cat "$file"
    rm -r "$(dirname "$file")"
}

# etcd 3.4 has no etcdutl, and the etcdctl of 3.6 does not restore.
snapshot_tool() {
    if is_our_link /usr/local/bin/etcdutl; then etcdutl snapshot "$@"; else ETCDCTL_API=3 etcdctl snapshot "$@"; fi
}

can_bump_revision() {
    ! snapshot_tool restore --help | grep -q bump-revision || echo yes
}

# stage_restore NAME PEER_URL PEERS TOKEN [REVISION]: makes a data folder of the snapshot on standard input.
stage_restore() {
    snapshot=/var/lib/etcd/snapshot.db revision=${5:-}
    trap 'rm -rf $snapshot /var/lib/etcd/restoring' EXIT
    rm -rf /var/lib/etcd/restoring /var/lib/etcd/restored
    (umask 077 && cat >$snapshot)
    set -- --name "$1" --initial-advertise-peer-urls "$2" --initial-cluster "$3" --initial-cluster-token "$4"
    if [ -n "$revision" ]; then
        saved=$(snapshot_tool status $snapshot --write-out json | sed -n 's/.*"revision":\([0-9]*\).*/\1/p')
        set -- "$@" --mark-compacted --bump-revision $((revision > saved ? revision - saved : 1))
    fi
    snapshot_tool restore $snapshot --data-dir /var/lib/etcd/restoring "$@"
    mv /var/lib/etcd/restoring /var/lib/etcd/restored
}

# finish_restore: with a tar of the keys, while the control plane is stopped.
finish_restore() {
    [ -d /var/lib/etcd/restored/member ] || fail "no restored data is there"
    unpack >/dev/null
    rm -rf /var/lib/etcd/member
    mv /var/lib/etcd/restored/member /var/lib/etcd/
    rm -r /var/lib/etcd/restored
}
