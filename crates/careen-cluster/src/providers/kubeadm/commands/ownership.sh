# shellcheck shell=sh
# Looking at a host, taking it for a cluster, and giving it back.

# facts: a line of KEY VALUE for each thing that careen checks.
facts() {
    # shellcheck source=/dev/null
    (. /etc/os-release && echo "distribution ${ID:-} ${ID_LIKE:-}")
    echo "architecture $(uname -m)"
    echo "time $(date +%s)"
    echo "cpus $(getconf _NPROCESSORS_ONLN)"
    echo "memory $(awk '/^MemTotal/ { print $2 }' /proc/meminfo)"
    [ ! -d /run/systemd/system ] || echo "systemd yes"
    ! is_in_container || echo "container yes"
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo "cgroup v2"; else echo "cgroup v1"; fi
    # The one that is installed, or else the one that would be.
    if command -v containerd >/dev/null; then
        containerd --version | awk '{ print "containerd", $3 }'
    else
        apt-cache policy containerd 2>/dev/null | awk '$1 == "Candidate:" { print "containerd", $2 }'
    fi
    is_in_container || awk 'NR > 1 { print "swap", $1 }' /proc/swaps
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == "0A" { sub(/.*:/, "", $2); print "port", $2 }'
    # That of the default route comes first.
    device=$(ip -4 route show default | awk '{ for (i = 1; i < NF; i++) if ($i == "dev") { print $(i + 1); exit } }')
    { [ -z "$device" ] || ip -o -4 address show dev "$device"; ip -o -4 address show scope global; } |
        awk '{ print "address", $4 }'
    for unit in haproxy keepalived docker; do ! systemctl -q is-active $unit 2>/dev/null || echo "service $unit"; done
    [ ! -e "$OURS/owner" ] || echo "owner $(cut -d' ' -f1 "$OURS/owner")"
    traces | sed 's/^/trace /'
}

# What another cluster has left here, and a reset would delete.
traces() {
    for path in /etc/kubernetes/*.conf "$MANIFESTS"/* /var/lib/etcd/* /etc/cni/net.d/* /var/lib/rancher; do
        [ ! -e "$path" ] || [ "$path" = /var/lib/etcd/lost+found ] || echo "$path"
    done
}

is_ours() {
    [ "$(cat "$OURS/owner" 2>/dev/null)" = "$OWNER" ]
}

# Fails if the host is another's. One that this cluster has given up under an earlier name starts afresh.
claim() {
    ! is_ours || return 0
    [ "$(cut -d' ' -f1 "$OURS/owner" 2>/dev/null)" != "${OWNER% *}" ] || wipe
    if [ -e "$OURS/owner" ] || [ -n "$(traces)" ]; then fail "it is part of another cluster"; fi
    mkdir -p "$OURS"
    echo "$OWNER" >"$OURS/owner.new"
    mv "$OURS/owner.new" "$OURS/owner"
}

# A host that is no longer this owner's is left alone.
reset() {
    ! is_ours || wipe
}

# Leaves the host as it was, but for the packages and images.
wipe() {
    leave
    for unit in careen-fence careen-images careen-network kubelet; do systemctl -q disable --now $unit 2>/dev/null || true; done
    for config in /etc/haproxy/haproxy.cfg /etc/keepalived/keepalived.conf /etc/containerd/config.toml; do
        [ -e "$config.before-careen" ] || continue
        unit=$(basename "$(dirname "$config")")
        mv "$config.before-careen" "$config"
        [ -s "$config" ] || rm "$config"
        rm -f "/run/careen-$unit"
        if [ "$unit" = containerd ]; then systemctl restart containerd; else systemctl -q disable --now "$unit"; fi
    done
    if command -v iptables-save >/dev/null; then
        iptables-save | grep -v -e KUBE- -e CNI- -e careen-pods | iptables-restore
    fi
    ip route flush protocol 77
    ip link delete cni0 2>/dev/null || true
    authorize ''
    for program in $LINKED; do
        link=/usr/local/bin/$program
        ! is_our_link "$link" || rm "$link"
        [ ! -e "$link.before-careen" ] || mv "$link.before-careen" "$link"
    done
    rm -rf /etc/kubernetes /var/lib/cni /etc/cni/net.d/* /var/lib/kubelet/config.json \
        /etc/systemd/system/kubelet.service /etc/systemd/system/careen-*.service \
        /etc/systemd/system/*.service.d/99-careen.conf "$STORE"
    mountpoint -q "$CACHE" || rm -rf "$CACHE"
    systemctl daemon-reload
    rm -rf "$OURS"
}
