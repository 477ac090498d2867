# shellcheck shell=sh
# A member's API server, static pods and certificates.

is_serving() {
    "$OURS/is-serving"
}

# get SERVER PATH
get() {
    kubectl --kubeconfig /etc/kubernetes/admin.conf --server "$1" --request-timeout 10s get --raw "$2"
}

# apply SERVER URL|-
apply() {
    kubectl --kubeconfig /etc/kubernetes/admin.conf --server "$1" \
        apply --server-side --force-conflicts --field-manager careen -f "$2"
}

# The kubelet stops a static pod when its manifest goes, and starts it when that returns.
stop_control_plane() {
    names='etcd|kube-(apiserver|controller-manager|scheduler)' tries=0
    mkdir -p "$OURS/stopped"
    for manifest in "$MANIFESTS"/*.yaml; do [ ! -e "$manifest" ] || mv "$manifest" "$OURS/stopped/"; done
    while ctr --namespace k8s.io tasks list | awk '$3 == "RUNNING" { print $1 }' | grep -qxF "$(containers pod.name "($names)-.*")"; do
        [ $((tries += 1)) -lt 240 ] || fail "the control plane's pods do not stop"
        # An API server would wait for its watchers for a minute.
        [ $tries -lt 6 ] || kill_containers "$names"
        sleep 0.5
    done
}

start_control_plane() {
    for manifest in "$OURS"/stopped/*.yaml; do [ ! -e "$manifest" ] || mv "$manifest" "$MANIFESTS/"; done
}

renew_certificates() {
    start_control_plane
    kubeadm certs renew all
    trap start_control_plane EXIT
    stop_control_plane
}

certificate_expiry() {
    kubeadm certs check-expiration --output json
}
