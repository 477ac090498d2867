# shellcheck shell=sh
#
# Stops the process groups of a run's commands while careen itself is stopped, and kills them when it ends.
# It reads one request a line:
#
#   add GROUP, remove GROUP   which process groups there are
#   heartbeat                 careen is running
#   stop, continue            stops or continues all of them
#
# It prints a line each time that it goes from running to stopped. $1 is how many seconds it allows between heartbeats.

trap '' HUP INT TERM

# A POSIX `read` has no timeout, so a tick is mixed into the requests every second.
requests_and_ticks() {
    while sleep 1 && echo tick; do :; done &
    while read -r line; do echo "$line"; done
    echo end
    wait
}

signal_groups() {
    for each in $groups; do kill -s "$1" -- "-$each"; done
}

stop_groups() {
    [ "$state" = stopped ] && return
    state=stopped
    signal_groups STOP
    echo stopped
}

remove_group() {
    others=
    for each in $groups; do
        [ "$each" = "$1" ] || others="$others $each"
    done
    groups=$others
}

serve() {
    # If careen has ended, a failed `echo` must not end this before the groups are killed.
    trap '' PIPE
    groups=''
    state=running
    silence=0
    while read -r request group; do
        case $request in
        add)
            groups="$groups $group"
            [ "$state" = running ] || signal_groups STOP
            ;;
        remove) remove_group "$group" ;;
        heartbeat) silence=0 ;;
        tick)
            silence=$((silence + 1))
            [ "$silence" -le "$1" ] || stop_groups
            ;;
        stop) stop_groups ;;
        continue)
            state=running
            silence=0
            signal_groups CONT
            ;;
        end) break ;;
        esac
    done
    signal_groups KILL
}

requests_and_ticks | serve "$1"
