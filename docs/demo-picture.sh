#!/usr/bin/env bash
# Runs `careen demo` in a terminal, and draws what is left on the screen as demo.svg, for the README.
# It needs tmux. Usage: docs/demo-picture.sh [PATH_OF_CAREEN]
set -euo pipefail

careen=$(realpath "$(command -v "${1:-careen}")")
picture=$(dirname "$0")/demo.svg
columns=100
scratch=$(mktemp -d)

terminal() { tmux -u -f /dev/null -S "$scratch/socket" "$@"; }
trap 'terminal kill-server 2>/dev/null || true; rm -rf "$scratch"' EXIT

# shellcheck disable=SC2016 # The shell in the terminal expands these.
terminal new-session -d -x $columns -y 200 env -u NO_COLOR sh -c \
    'echo "\$ careen demo"; "$0" demo; echo $? >"$1"; exec sleep 60' "$careen" "$scratch/status"
until [ -s "$scratch/status" ]; do
    terminal has-session
    sleep 1
done
# A line of text that is too long is broken between words, where the terminal breaks it anywhere.
screen=$(terminal capture-pane -p -e -J | LC_ALL=C sed -E "s/ +\$//; /^[ -~]{$columns}[ -~]+\$/s/^(.{1,$columns}) /\\1\\n/")
if [ "$(cat "$scratch/status")" != 0 ]; then
    echo "$screen" >&2
    exit 1
fi

# Each line becomes a text element, and each run of one colour a tspan in it.
awk -v columns=$columns -v rows="$(wc -l <<<"$screen")" '
BEGIN {
    split("#ff7b72 #7ee787 #e3b341 #79c0ff #d2a8ff #56d4dd", palette)
    width = columns * 8.4 + 32
    height = rows * 18 + 28
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\"", width, height, width, height
    print " font-family=\"Menlo, Consolas, DejaVu Sans Mono, monospace\" font-size=\"14\" fill=\"#e6edf3\">"
    print "<rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#161b22\"/>"
}
{
    gsub(/&/, "\\&amp;")
    gsub(/</, "\\&lt;")
    printf "<text x=\"16\" y=\"%d\" xml:space=\"preserve\">", NR * 18 + 10
    count = split($0, runs, /\033\[/)
    for (run = 1; run <= count; run++) {
        text = runs[run]
        if (run > 1) {
            end = index(text, "m")
            for (at = 1; at <= split(substr(text, 1, end - 1), codes, ";"); at++) {
                code = codes[at] + 0
                if (code == 0 || code == 22) weight = ""
                if (code == 0 || code == 39) colour = ""
                if (code == 1) weight = " font-weight=\"bold\""
                if (code == 2) weight = " fill-opacity=\"0.6\""
                if (code >= 31 && code <= 36) colour = " fill=\"" palette[code - 30] "\""
            }
            text = substr(text, end + 1)
        }
        if (text != "") printf "<tspan%s%s>%s</tspan>", colour, weight, text
    }
    print "</text>"
}
END { print "</svg>" }
' <<<"$screen" >"$picture"
