#!/bin/sh
# A machine in namespaces of its own. Every function but `tree` runs in the machine's folder, which has:
#   base, shared, ../../net   links to its base tree, a folder that machines share, and the network that it joins
#   pid                       its systemd's process ID, while it is up
#   cgroups                   the control groups that were made for it
# The caller sets NAME, GROUP, ADDRESS, GATEWAY, BRIDGE, LINK, MAC, CPUS and GIBIBYTES.
# shellcheck disable=SC2153
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin

# tree FOLDER [MIRROR]: a Debian that can boot as a machine. Run it in a mount namespace of its own.
tree() {
    packages=systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iptables,conntrack,ethtool
    packages=$packages,iproute2,procps,openssh-server,sudo,haproxy,keepalived,busybox-static,ca-certificates
    debootstrap --variant=minbase --include="$packages" bookworm "$@"
    cd "$1"
    rm -rf etc/ssh/ssh_host_* var/cache/apt/archives/*.deb etc/resolv.conf etc/systemd/system/timers.target.wants
    rm -f etc/systemd/system/multi-user.target.wants/haproxy.service
}

# Each of these would set something for the whole kernel, or needs hardware.
mask_units() {
    for unit in systemd-sysctl.service systemd-binfmt.service systemd-modules-load.service systemd-pstore.service \
        systemd-random-seed.service systemd-remount-fs.service getty.target console-getty.service dev-hugepages.mount \
        modprobe@.service proc-sys-fs-binfmt_misc.automount sys-fs-fuse-connections.mount sys-kernel-config.mount \
        sys-kernel-debug.mount sys-kernel-tracing.mount; do
        ln -sf /dev/null "root/etc/systemd/system/$unit"
    done
}

is_cgroup_v2() {
    [ -e /sys/fs/cgroup/cgroup.controllers ]
}

# Under v2 systemd owns the tree. It turns off the controllers that no unit needs, so a machine has to be a unit.
needs_scope() {
    is_cgroup_v2 && [ -d /run/systemd/system ]
}

# Prints the machine's scope, from inside it.
scope_cgroup() {
    sed -n "s|^0::\\(.*/$GROUP\\.scope\\).*|/sys/fs/cgroup\\1|p" /proc/self/cgroup | grep . ||
        { echo "systemd did not start $GROUP.scope in this control group tree" >&2 && return 1; }
}

# Under v1, a child of our own group in each hierarchy. Under v2 a group with processes has no controllers to hand down,
# so it is a child of the machine's scope, or else of the root.
list_cgroups() {
    if needs_scope; then
        scope=$(scope_cgroup)
        echo "$scope/$GROUP"
        return
    elif is_cgroup_v2; then
        echo "/sys/fs/cgroup/$GROUP"
        return
    fi
    while IFS=: read -r _ controllers path; do
        hierarchy=/sys/fs/cgroup/${controllers#name=}
        [ -n "$controllers" ] || hierarchy=/sys/fs/cgroup/unified
        [ ! -d "$hierarchy$path" ] || echo "$hierarchy${path%/}/$GROUP"
    done </proc/self/cgroup
}

set_if_there() {
    [ ! -e "$1" ] || echo "$2" >"$1"
}

# require_controllers FILE REMEDY: the kubelet does not start without these. It uses hugetlb only if that is there.
require_controllers() {
    lacking=
    for controller in cpu cpuset memory pids; do
        grep -qw $controller "$1" || lacking="$lacking $controller"
    done
    [ -z "$lacking" ] || { echo "$1 lacks controllers that the kubelet needs:$lacking; $2" >&2 && return 1; }
}

make_cgroups() {
    list_cgroups >cgroups
    while read -r group; do
        mkdir -p "$group"
        if [ -e "$group/cpuset.cpus" ] && ! is_cgroup_v2; then
            cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
            cat "$group/../cpuset.mems" >"$group/cpuset.mems"
        fi
        set_if_there "$group/cpu.cfs_quota_us" "${CPUS}00000"
        set_if_there "$group/cpu.max" "${CPUS}00000 100000"
        set_if_there "$group/memory.limit_in_bytes" "${GIBIBYTES}G"
        set_if_there "$group/memory.max" "${GIBIBYTES}G"
    done <cgroups
}

mount_cgroups() {
    if is_cgroup_v2; then
        mount -t cgroup2 none root/sys/fs/cgroup
        return
    fi
    mount -t tmpfs -o mode=755 none root/sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        name=${controllers#name=}
        [ -d "/sys/fs/cgroup/${name:=unified}" ] || continue
        mkdir "root/sys/fs/cgroup/$name"
        case $controllers in
        '') mount -t cgroup2 none root/sys/fs/cgroup/unified ;;
        name=*) mount -t cgroup -o "none,$controllers" none "root/sys/fs/cgroup/$name" ;;
        *) mount -t cgroup -o "$controllers" none "root/sys/fs/cgroup/$name" ;;
        esac
    done </proc/self/cgroup
}

mount_devices() {
    mount -t tmpfs -o mode=755 none root/dev
    # The kubelet insists on kmsg, and gets a null device in its place.
    for device in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0 kmsg:1:3; do
        numbers=${device#*:}
        mknod -m 666 "root/dev/${device%%:*}" c "${numbers%:*}" "${numbers#*:}"
    done
    mkdir root/dev/pts root/dev/shm
    mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 none root/dev/pts
    mount -t tmpfs none root/dev/shm
    ln -s pts/ptmx root/dev/ptmx
}

# The kernel's settings are read-only, except the network's. Those that the kubelet sets become plain files.
mount_proc() {
    mount -t proc none root/proc
    mount --bind root/proc/sys/net root/proc/sys/net
    mount --rbind root/proc/sys root/proc/sys
    mount -o remount,bind,ro root/proc/sys
    mkdir root/run/covers
    for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys \
        kernel/keys/root_maxbytes kernel/random/boot_id; do
        [ -e "/proc/sys/$setting" ] || continue
        cover=root/run/covers/${setting##*/}
        cat "/proc/sys/$(echo "$setting" | sed s/boot_id/uuid/)" >"$cover"
        mount --bind "$cover" "root/proc/sys/$setting"
    done
}

# This is process 1 of the new namespaces, and still sees the real machine's files.
boot() {
    umask 022
    mkdir -p upper work root
    mount -t overlay -o lowerdir=base/,upperdir=upper,workdir=work none root
    # containerd cannot put its own overlays on one.
    for folder in containerd kubelet etcd; do
        mkdir -p "data/$folder" "root/var/lib/$folder"
        mount --bind "data/$folder" "root/var/lib/$folder"
    done
    mkdir -p root/var/cache/careen
    mount --bind shared/ root/var/cache/careen
    mount -t tmpfs -o mode=755 none root/run
    mount -t sysfs -o ro none root/sys
    mount_proc
    mount_cgroups
    mount_devices
    mask_units

    hostname "$NAME"
    echo "$NAME" >root/etc/hostname
    echo "$GROUP" >root/run/careen-machine
    printf '127.0.0.1 localhost\n%s %s\n' "${ADDRESS%/*}" "$NAME" >root/etc/hosts
    [ -s root/etc/resolv.conf ] || echo "nameserver $GATEWAY" >root/etc/resolv.conf
    [ -e upper/etc/machine-id ] || tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
    [ -e root/etc/ssh/ssh_host_ed25519_key ] || chroot root ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key

    ip link set lo up
    ip link add name eth0 address "$MAC" type veth peer name "$LINK" netns ../../net
    nsenter --net=../../net ip link set "$LINK" master "$BRIDGE" up
    ip address add "$ADDRESS" dev eth0
    ip link set eth0 up
    ip route add default via "$GATEWAY"

    read -r pid _ </proc/self/stat
    echo "$pid" >pid
    cd root
    pivot_root . mnt
    umount --lazy /mnt
    mount --make-rshared /
    exec env -i container=careen setpriv --bounding-set=-sys_time,-sys_module,-sys_rawio /lib/systemd/systemd </dev/null
}

# Removes what a boot has left outside its namespaces. Its processes may take a moment to go.
clean() {
    rm -f pid
    nsenter --net=../../net ip link delete "$LINK" 2>/dev/null || true
    [ ! -e cgroups ] || remove_cgroups
    # An empty scope ends by itself, but the next boot needs its name at once. Stopping fails if it has gone already.
    ! needs_scope || systemctl stop "$GROUP.scope" 2>/dev/null || ! systemctl --quiet is-active "$GROUP.scope"
}

remove_cgroups() {
    while read -r group; do
        tries=0
        while [ -d "$group" ] && ! find "$group" -depth -type d -exec rmdir {} + 2>/dev/null; do
            [ $((tries += 1)) -lt 200 ] || { echo "$group is still in use" >&2 && return 1; }
            sleep 0.1
        done
    done <cgroups
    rm cgroups
}

# Ends by SIGHUP if the machine reboots, and by SIGINT if it powers off. Killing it cuts the power.
run() {
    if needs_scope; then
        # Unlike a service, a scope is this very process, with its parent, its process group and its lock.
        # The default limit on tasks is meant for one service, and is too low for a node.
        exec systemd-run --quiet --scope --collect --unit="$GROUP.scope" --description="careen machine $NAME" \
            --property=Delegate=yes --property=TasksMax=infinity sh "$0" run_in_scope
    fi
    ! is_cgroup_v2 || require_controllers /sys/fs/cgroup/cgroup.subtree_control "enable them in that file"
    start
}

# systemd leaves the groups below a delegated scope alone, so their controllers and limits outlast a reload.
run_in_scope() {
    scope=$(scope_cgroup)
    require_controllers "$scope/cgroup.controllers" "enable them in the kernel, or delegate them to this container"
    mkdir "$scope/supervisor"
    echo 0 >"$scope/supervisor/cgroup.procs"
    echo '+cpu +cpuset +memory +pids' >"$scope/cgroup.subtree_control"
    ! grep -qw io "$scope/cgroup.controllers" || echo +io >"$scope/cgroup.subtree_control"
    start
}

start() {
    make_cgroups
    exec unshare --mount --uts --ipc --net --pid --kill-child sh "$0" enter
}

# Only process 1 moves in. Under v2, any other process there would keep systemd from using the controllers.
enter() {
    while read -r group; do echo 0 >"$group/cgroup.procs"; done <cgroups
    exec unshare --cgroup sh "$0" boot
}

"$@"
