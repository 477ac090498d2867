#!/bin/sh
# What careen does on a host, as root: host.sh OWNER VERB ARGUMENT... The owner is a cluster's ID and a machine's name.
# Files and secrets come on standard input. Each verb may be cut off anywhere, and run again.
set -eu
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C DEBIAN_FRONTEND=noninteractive
umask 022

OWNER=$1
shift
OURS=/etc/careen
CACHE=/var/cache/careen
MANIFESTS=/etc/kubernetes/manifests
IMAGES=localhost/careen
# Raise it whenever build_image changes: machines may share a cache that outlives them.
RECIPE=1
KEY_MARK='careen-managed'
LINKED='kubeadm kubelet kubectl etcdctl'

fail() {
    echo "$1" >&2
    exit 1
}

is_in_container() {
    [ -e /run/systemd/container ]
}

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
    is_in_container || awk 'NR > 1 { print "swap", $1 }' /proc/swaps
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == "0A" { sub(/.*:/, "", $2); print "port", $2 }'
    # That of the default route comes first.
    device=$(ip -4 route show default | awk '{ for (i = 1; i < NF; i++) if ($i == "dev") { print $(i + 1); exit } }')
    { [ -z "$device" ] || ip -o -4 address show dev "$device"; ip -o -4 address show scope global; } |
        awk '{ print "address", $4 }'
    for unit in haproxy keepalived docker; do ! systemctl -q is-active $unit 2>/dev/null || echo "service $unit"; done
    [ ! -e $OURS/owner ] || echo "owner $(cut -d' ' -f1 $OURS/owner)"
    traces | sed 's/^/trace /'
}

# What another cluster has left here, and a reset would delete.
traces() {
    for path in /etc/kubernetes/*.conf "$MANIFESTS"/* /var/lib/etcd/* /etc/cni/net.d/* /var/lib/rancher; do
        [ ! -e "$path" ] || [ "$path" = /var/lib/etcd/lost+found ] || echo "$path"
    done
}

is_ours() {
    [ "$(cat $OURS/owner 2>/dev/null)" = "$OWNER" ]
}

# Fails if the host is another's. One that this cluster has given up under an earlier name starts afresh.
claim() {
    ! is_ours || return 0
    [ "$(cut -d' ' -f1 $OURS/owner 2>/dev/null)" != "${OWNER% *}" ] || wipe
    if [ -e $OURS/owner ] || [ -n "$(traces)" ]; then fail "it is part of another cluster"; fi
    mkdir -p $OURS
    echo "$OWNER" >$OURS/owner.new
    mv $OURS/owner.new $OURS/owner
}

is_serving() {
    $OURS/is-serving
}

# missing FILE...: those that the cache lacks.
missing() {
    for file; do [ -e "$CACHE/$file" ] || echo "$file"; done
}

# upload FILE SIZE: into the cache, whole or not at all.
upload() {
    mkdir -p "$(dirname "$CACHE/$1")"
    partial=$(mktemp "$CACHE/$1.XXXXXX")
    cat >"$partial"
    [ "$(wc -c <"$partial")" -eq "$2" ] || { rm "$partial" && fail "the upload was cut off"; }
    chmod 755 "$partial"
    mv "$partial" "$CACHE/$1"
}

# lacks PACKAGE...: those that are not installed.
lacks() {
    for package; do
        [ "$package" != containerd ] || ! command -v containerd >/dev/null || continue
        dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed || echo "$package"
    done
}

# install_packages PACKAGE...: from the files that were uploaded, and then from the distribution.
install_packages() {
    dpkg --configure -a
    [ ! -d $CACHE/packages ] || dpkg --install --skip-same-version --refuse-downgrade --recursive $CACHE/packages
    # shellcheck disable=SC2046
    set -- $(lacks "$@")
    [ $# -eq 0 ] || { apt-get -q update && apt-get -q -y install --no-install-recommends "$@"; }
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

interface_of() {
    ip -o -4 address show | awk -v own="$1/" 'index($4, own) == 1 { print $2; exit }'
}

# configure ADDRESS: takes careen's files, and makes them take effect.
configure() {
    unpack >/dev/null
    if [ -s $OURS/routes ]; then
        systemctl daemon-reload
        systemctl -q enable careen-network
        systemctl restart careen-network
    fi
    authorize "$(cat $OURS/ssh-key)"
    if [ -s $OURS/haproxy.cfg ]; then
        serve haproxy /etc/haproxy/haproxy.cfg <$OURS/haproxy.cfg
    fi
    if [ -s $OURS/keepalived.conf ]; then
        sed "s/@INTERFACE@/$(interface_of "$1")/" $OURS/keepalived.conf | serve keepalived /etc/keepalived/keepalived.conf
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

# Copies a program into the layer, with the libraries that it needs. Kubernetes' own need the loader though ldd says not.
add_program() {
    install -D "$1" "layer$2"
    add_libraries "$1" /bin/sh
}

add_libraries() {
    for library in $(ldd "$@" 2>/dev/null | grep -o '[[:space:]]/[^ ]* (' | tr -d ' \t(' | sort -u); do
        install -D "$library" "layer$library"
    done
}

add_iptables() {
    multi=$(readlink -f "$(command -v iptables)")
    add_program "$multi" /usr/sbin/xtables-multi
    for name in iptables ip6tables; do
        for suffix in '' -save -restore; do ln -s xtables-multi "layer/usr/sbin/$name$suffix"; done
    done
    cp -r --parents /usr/lib/*/xtables layer
    add_libraries /usr/lib/*/xtables/*.so
    add_program "$(command -v conntrack)" /usr/sbin/conntrack
}

add_busybox() {
    install -D "$(command -v busybox)" layer/bin/busybox
    for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "layer/bin/$applet"; done
    mkdir -m 1777 layer/tmp
}

# build_image ARCHIVE PROGRAMS NAME TAG...: an image of one layer, from what this host has.
build_image() (
    archive=$1 programs=$2 name=$3 entrypoint=null
    shift 3
    cd "$(mktemp -d "$CACHE/build.XXXXXX")"
    trap 'rm -rf "$PWD"' EXIT
    mkdir layer
    case $name in
    pause)
        add_busybox
        # shellcheck disable=SC2016
        printf '#!/bin/sh\n[ "$1" = -v ] && exit\ntrap exit TERM INT\nwhile :; do sleep 2147483647 & wait; done\n' >layer/pause
        chmod 755 layer/pause
        entrypoint='["/pause"]'
        ;;
    coredns) add_program "$programs/coredns" /coredns && entrypoint='["/coredns"]' ;;
    kube-proxy) add_program "$programs/$name" "/usr/local/bin/$name" && add_iptables ;;
    *) add_program "$programs/$name" "/usr/local/bin/$name" ;;
    esac
    tar -c -f layer.tar -C layer .
    printf '{"architecture":"%s","os":"linux","config":{"Entrypoint":%s,"Env":["PATH=%s"]},' \
        "$(dpkg --print-architecture)" "$entrypoint" "$PATH" >config.json
    printf '"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$(sha256sum layer.tar | cut -d' ' -f1)" >>config.json
    printf '[{"Config":"config.json","Layers":["layer.tar"],"RepoTags":[%s]}]' "$(printf '"%s",' "$@" | sed 's/,$//')" >manifest.json
    tar -c -f image.tar manifest.json config.json layer.tar
    mv image.tar "$archive"
)

import_image() {
    ctr --namespace k8s.io images import "$1" >/dev/null
}

# images VERSION ETCD_TAG NAME...: builds those that the cache lacks, and gives them all to containerd.
images() {
    version=$1 etcd_tag=$2 programs=$CACHE/$1 jobs=
    shift 2
    wanted=$("$programs/kubeadm" config images list --kubernetes-version "$version" --image-repository $IMAGES)
    for name; do
        tags=$(echo "$wanted" | grep "/$name:")
        case $name in
        etcd) tags=$IMAGES/etcd:$etcd_tag ;;
        pause) tags="$tags $IMAGES/pause:sandbox $IMAGES/busybox:latest" ;;
        esac
        archive=$programs/$name-$RECIPE-$etcd_tag.tar
        (
            flock 8
            # shellcheck disable=SC2086
            [ -e "$archive" ] || build_image "$archive" "$programs" "$name" $tags
            flock --unlock 8
            import_image "$archive"
            for tag in $tags; do ctr --namespace k8s.io images label "$tag" io.cri-containerd.pinned=pinned >/dev/null; done
        ) 8>"$programs/$name.lock" &
        jobs="$jobs $!"
    done
    for job in $jobs; do wait "$job"; done
}

# load: an image archive on standard input.
load() {
    import_image -
}

is_our_link() {
    case $(readlink "$1") in "$CACHE"/*) ;; *) return 1 ;; esac
}

link_programs() {
    for program in $LINKED; do
        link=/usr/local/bin/$program
        [ -e "$CACHE/$1/$program" ] || continue
        [ ! -e "$link" ] || is_our_link "$link" || mv "$link" "$link.before-careen"
        ln -sf "$CACHE/$1/$program" "$link"
    done
}

start_containerd() {
    config=/etc/containerd/config.toml
    mkdir -p /etc/containerd
    # Out-of-memory scores cannot be lowered in a container.
    is_restricted=false
    ! is_in_container || is_restricted=true
    sed "s/@RESTRICTED@/$is_restricted/" $OURS/containerd.toml | serve containerd $config
}

# prepare: all that kubeadm needs, but for programs and images.
prepare() {
    # Some networks bring only their own plugin, and count on the standard ones beside it.
    if [ "$(cat $OURS/routes)" = none ]; then
        mkdir -p /opt/cni/bin
        for plugin in /usr/lib/cni/*; do [ -e "/opt/cni/bin/${plugin##*/}" ] || cp "$plugin" /opt/cni/bin/; done
    fi
    start_containerd
    systemctl daemon-reload
    systemctl -q enable kubelet
}

has_joined() {
    [ ! -e $OURS/joined ] || echo yes
}

# Stops every pod and forgets the cluster, but keeps careen's files.
leave() {
    [ -e $OURS/begun ] || return 0
    systemctl stop kubelet 2>/dev/null || true
    rm -f $MANIFESTS/* /etc/kubernetes/*.conf $OURS/joined
    ! command -v kubeadm >/dev/null || kubeadm reset --force --skip-phases remove-etcd-member >/dev/null
    rm -rf /var/lib/etcd/member
}

# bootstrap init|join ARGUMENT...: with a tar of kubeadm's config and the keys. What an earlier try has left goes first.
bootstrap() {
    leave
    touch $OURS/begun
    unpack >/dev/null
    kubeadm "$@" --config $OURS/kubeadm.yaml
    rm $OURS/kubeadm.yaml
    touch $OURS/joined
}

kubectl_here() {
    kubectl --kubeconfig /etc/kubernetes/admin.conf "$@"
}

# upgrade VERSION apply|node: with kubeadm's config on standard input.
upgrade() {
    cat >$OURS/upgrade.yaml
    [ "$2" = node ] || set -- "$1" apply --yes
    version=$1
    shift
    "$CACHE/$version/kubeadm" upgrade "$@" --config $OURS/upgrade.yaml
    link_programs "$version"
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

# The kubelet stops a static pod when its manifest goes, and starts it when that returns.
stop_control_plane() {
    names='etcd|kube-(apiserver|controller-manager|scheduler)' tries=0
    mkdir -p $OURS/stopped
    for manifest in "$MANIFESTS"/*.yaml; do [ ! -e "$manifest" ] || mv "$manifest" $OURS/stopped/; done
    while ctr --namespace k8s.io tasks list | awk '$3 == "RUNNING" { print $1 }' | grep -qxF "$(containers pod.name "($names)-.*")"; do
        [ $((tries += 1)) -lt 240 ] || fail "the control plane's pods do not stop"
        # An API server would wait for its watchers for a minute.
        [ $tries -lt 6 ] || kill_containers "$names"
        sleep 0.5
    done
}

start_control_plane() {
    for manifest in "$OURS"/stopped/*.yaml; do [ ! -e "$manifest" ] || mv "$manifest" $MANIFESTS/; done
}

renew() {
    start_control_plane
    kubeadm certs renew all
    trap start_control_plane EXIT
    stop_control_plane
}

expiry() {
    kubeadm certs check-expiration --output json
}

etcd() {
    pki=/etc/kubernetes/pki/etcd
    ETCDCTL_API=3 etcdctl --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key "$@"
}

snapshot() {
    file=$(mktemp -d)/etcd.db
    etcd snapshot save "$file" >&2
    cat "$file"
    rm -r "$(dirname "$file")"
}

# restore NAME PEER_URL MEMBERS: replaces etcd's data with the snapshot on standard input. The control plane is stopped.
restore() {
    rm -rf /var/lib/etcd/restored
    cat >/var/lib/etcd/snapshot.db
    ETCDCTL_API=3 etcdctl snapshot restore /var/lib/etcd/snapshot.db --data-dir /var/lib/etcd/restored \
        --name "$1" --initial-advertise-peer-urls "$2" --initial-cluster "$3"
    rm -rf /var/lib/etcd/member
    mv /var/lib/etcd/restored/member /var/lib/etcd/
    rm -r /var/lib/etcd/restored /var/lib/etcd/snapshot.db
}

# Their caches are ahead of a cluster that has been restored.
restart_watchers() {
    kill_containers 'kube-proxy|coredns'
    restart_kubelet
}

restart_kubelet() {
    systemctl restart kubelet
}

# A host that is no longer this owner's is left alone.
reset() {
    ! is_ours || wipe
}

# Leaves the host as it was, but for the packages and images.
wipe() {
    leave
    systemctl -q disable --now kubelet careen-network 2>/dev/null || true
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
        /etc/systemd/system/kubelet.service /etc/systemd/system/careen-network.service
    mountpoint -q $CACHE || rm -rf $CACHE
    systemctl daemon-reload
    rm -rf $OURS
}

# A command whose connection was cut may still be running, so those that change something take turns. Each reads
# all its input first: a connection that died in silence would keep it waiting for hours.
take_turn() {
    spool=$(mktemp -p /var/tmp)
    # shellcheck disable=SC2094
    exec 6>"$spool" 7<"$spool"
    rm "$spool"
    cat >&6
    exec <&7 6>&- 7<&- 9>/run/careen.lock
    flock --wait 900 9 || fail "an earlier step is still running there"
}

case $1 in facts | is_serving | missing | upload | lacks | expiry | etcd | snapshot | kubectl_here) ;; *) take_turn ;; esac
case $1 in facts | claim | reset) ;; *) is_ours || fail "the host is not this machine's: it was reset, or is part of another cluster" ;; esac
"$@"
