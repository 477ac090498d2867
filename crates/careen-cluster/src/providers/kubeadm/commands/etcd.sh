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

etcd_manifest() {
    cat "$MANIFESTS/etcd.yaml"
}

# upgrade_etcd VERSION: has kubeadm write etcd's manifest anew, with a tar of its config. Returns once that etcd is healthy.
upgrade_etcd() {
    unpack >/dev/null
    manifest=$(etcd_manifest) old_containers=$(etcd_containers)
    kubeadm init phase etcd local --config "$OURS/kubeadm.yaml" >/dev/null
    rm "$OURS/kubeadm.yaml"
    # A run that was cut off has written it already.
    [ "$(etcd_manifest)" != "$manifest" ] || old_containers=
    deadline=$(($(date +%s) + 300)) has_started=no
    while [ "$(date +%s)" -lt $deadline ]; do
        if etcd_containers | grep -qvxF "$old_containers" && etcd_version 2>/dev/null | grep -qF "\"etcdserver\":\"$1\""; then
            has_started=yes
            ! etcd endpoint health >/dev/null 2>&1 || return 0
        fi
        sleep 1
    done
    # One that has run may have raised the cluster's version, and then the old one refuses to start.
    [ $has_started = no ] || fail "etcd $1 has started, but is not healthy after five minutes"
    echo "$manifest" >"$OURS/etcd.yaml"
    mv "$OURS/etcd.yaml" "$MANIFESTS/etcd.yaml"
    fail "etcd $1 has not started in five minutes, so its manifest is as before"
}

etcd_containers() {
    containers pod.name "etcd-${OWNER#* }"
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
    [ ! -e "$OURS/fenced" ] || fail "an earlier restore has left this member out"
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
