# shellcheck shell=sh
# Runs the command.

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

case $1 in
facts | is_serving | missing_* | upload | certificate_expiry | etcd | etcd_* | snapshot | can_bump_revision | get | apply) ;;
*) take_turn ;;
esac
case $1 in facts | claim | reset) ;; *) is_ours || fail "the host is not this machine's: it was reset, or is part of another cluster" ;; esac
"$@"
