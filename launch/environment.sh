# Sourced by the launchers. `use_environment EXTRAS` makes .venv if need be and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local venv="$root/.venv" wanted version python
    local done="$venv/installed-${1:-base}" busy="$venv/installing"
    version=$(<"$root/.python-version")
    python=${PYTHON:-$(command -v "python$version" || echo python3)}
    wanted="$root $(cksum <"$root/pyproject.toml")"
    if [[ -e $busy || ! -x $venv/bin/python || $(cat "$done" 2>/dev/null) != "$wanted" ]]; then
        # pip cannot tell a half-written package from a whole one, so start over after a break.
        local usable="import pip, sys; sys.exit(sys.version_info < (${version/./,}))"
        if [[ -e $busy ]] || ! "$venv/bin/python" -c "$usable" 2>/dev/null; then
            rm -rf "$venv"
        fi
        echo "Installing netlib into $venv" >&2
        [[ -d $venv ]] || "$python" -m venv "$venv"
        touch "$busy"
        "$venv/bin/pip" install --quiet --editable "$root${1:+[$1]}"
        echo "$wanted" | tee "$venv/installed-base" >"$done"
        rm "$busy"
    fi
    export PATH="$venv/bin:$PATH"
}
