#!/bin/sh
# Sets up a node's kernel for pods, at each boot, whenever nodes come or go, and every ten seconds.
# /etc/careen/routes has the pods' range, and then a line of RANGE ADDRESS for each other node.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin
# It marks the routes as careen's.
PROTOCOL=77

[ -e /proc/sys/net/bridge ] || modprobe -a overlay br_netfilter || true
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

read -r pods </etc/careen/routes
[ "$pods" != none ] || exit 0
append() {
    table=$1
    shift
    iptables -w -t "$table" -C "$@" -m comment --comment careen-pods 2>/dev/null ||
        iptables -w -t "$table" -A "$@" -m comment --comment careen-pods
}
append nat POSTROUTING -s "$pods" ! -d "$pods" -j MASQUERADE
# ufw and Docker set a policy of DROP. These come last, so any rule of kube-proxy's or the host's own goes first.
append filter FORWARD -s "$pods" -j ACCEPT
append filter FORWARD -d "$pods" -j ACCEPT
tail -n +2 /etc/careen/routes | while read -r range address; do
    echo "route replace $range via $address protocol $PROTOCOL"
done | ip -batch -
ip route show protocol $PROTOCOL | while read -r range _; do
    grep -q "^$range " /etc/careen/routes || ip route delete "$range" protocol $PROTOCOL
done
