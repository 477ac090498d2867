# shellcheck shell=sh
# A node's services, and its way into and out of the cluster.

interface_of() {
    ip -o -4 address show | awk -v own="$1/" 'index($4, own) == 1 { print $2; exit }'
}

# configure ADDRESS: takes careen's files, and makes them take effect.
configure() {
    unpack >/dev/null
    if [ -s "$OURS/routes" ]; then
        systemctl daemon-reload
        systemctl -q enable careen-network careen-images
        systemctl restart careen-network
        systemctl start --no-block careen-images
    fi
    if [ -s "$OURS/members" ]; then
        systemctl -q enable careen-fence
        systemctl start --no-block careen-fence
    fi
    authorize "$(cat "$OURS/ssh-key")"
    if [ -s "$OURS/haproxy.cfg" ]; then
        serve haproxy /etc/haproxy/haproxy.cfg <"$OURS/haproxy.cfg"
    fi
    if [ -s "$OURS/keepalived.conf" ]; then
        sed "s/@INTERFACE@/$(interface_of "$1")/" "$OURS/keepalived.conf" | serve keepalived /etc/keepalived/keepalived.conf
    fi
}

# serve UNIT FILE: runs a service on the config of standard input. Any config that was there is kept for reset.
serve() {
    cat >"$2.new"
    [ -e "$2.before-careen" ] || cp "$2" "$2.before-careen" 2>/dev/null || : >"$2.before-careen"
    mv "$2.new" "$2"
    systemctl -q enable "$1"
    cmp -s "$2" "/run/careen-$1" && systemctl -q is-active "$1" && return
    systemctl reload-or-restart "$1"
    cp "$2" "/run/careen-$1"
}

# authorize KEY: root's one key from careen. Other keys stay.
authorize() {
    keys=$(readlink -m /root/.ssh/authorized_keys) line=${1:+$1 $KEY_MARK}
    [ "$(grep " $KEY_MARK\$" "$keys" 2>/dev/null)" != "$line" ] || return 0
    [ -e "$keys" ] || (umask 077 && mkdir -p "$(dirname "$keys")" && : >"$keys")
    cp -p "$keys" "$keys.new"
    awk -v mark="$KEY_MARK" '$NF != mark' "$keys" >"$keys.new"
    [ -z "$line" ] || printf '%s\n' "$line" >>"$keys.new"
    mv "$keys.new" "$keys"
}

start_containerd() {
    config=/etc/containerd/config.toml
    mkdir -p /etc/containerd
    # Out-of-memory scores cannot be lowered in a container.
    is_restricted=false
    ! is_in_container || is_restricted=true
    sed "s/@RESTRICTED@/$is_restricted/" "$OURS/containerd.toml" | serve containerd $config
}

# prepare: all that kubeadm needs, but for binaries and images.
prepare() {
    # Some networks bring only their own plugin, and count on the standard ones beside it.
    if [ "$(cat "$OURS/routes")" = none ]; then
        mkdir -p /opt/cni/bin
        for plugin in /usr/lib/cni/*; do [ -e "/opt/cni/bin/${plugin##*/}" ] || cp "$plugin" /opt/cni/bin/; done
    fi
    start_containerd
    systemctl daemon-reload
    systemctl -q enable kubelet
}

has_joined() {
    [ ! -e "$OURS/joined" ] || echo yes
}

# Stops every pod and forgets the cluster, but keeps careen's files.
leave() {
    [ -e "$OURS/begun" ] || return 0
    systemctl stop kubelet 2>/dev/null || true
    rm -f "$MANIFESTS"/* /etc/kubernetes/*.conf "$OURS/joined"
    ! command -v kubeadm >/dev/null || kubeadm reset --force --skip-phases remove-etcd-member >/dev/null
    rm -rf /var/lib/etcd/member /var/lib/etcd/restored
}

# bootstrap init|join ARGUMENT...: with a tar of kubeadm's config and the keys. What an earlier try has left goes first.
bootstrap() {
    leave
    touch "$OURS/begun"
    unpack >/dev/null
    kubeadm "$@" --config "$OURS/kubeadm.yaml"
    rm "$OURS/kubeadm.yaml"
    touch "$OURS/joined"
}

# upgrade VERSION ARGUMENT...: with kubeadm's config on standard input.
upgrade() {
    cat >"$OURS/upgrade.yaml"
    version=$1
    shift
    "$CACHE/$version/kubeadm" upgrade "$@" --config "$OURS/upgrade.yaml"
    install_binaries "$version/kubeadm" "$version/kubelet"
    [ ! -e "$MANIFESTS/kube-apiserver.yaml" ] || install_binaries "$version/kubectl"
    systemctl restart kubelet
}

# containers LABEL PATTERN
containers() {
    ctr --namespace k8s.io containers list --quiet "labels.\"io.kubernetes.$1\"~=\"^($2)\$\""
}

kill_containers() {
    for task in $(containers container.name "$1"); do
        ctr --namespace k8s.io tasks kill --signal KILL "$task" 2>/dev/null || true
    done
}

# Their caches are ahead of a cluster that has been restored.
restart_watchers() {
    kill_containers 'kube-proxy|coredns'
    restart_kubelet
}

restart_kubelet() {
    systemctl restart kubelet
}
