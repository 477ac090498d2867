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
set -- POSTROUTING -s "$pods" ! -d "$pods" -m comment --comment careen-pods -j MASQUERADE
iptables -w -t nat -C "$@" 2>/dev/null || iptables -w -t nat -A "$@"
tail -n +2 /etc/careen/routes | while read -r range address; do
    echo "route replace $range via $address protocol $PROTOCOL"
done | ip -batch -
ip route show protocol $PROTOCOL | while read -r range _; do
    grep -q "^$range " /etc/careen/routes || ip route delete "$range" protocol $PROTOCOL
done
