# Sourced by the launchers. `use_environment EXTRAS` makes .venv if need be and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Prints the CUDA build of torch that this machine's cards need, if the default will not do.
torch_build() {
    nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null |
        awk -F, '$1 + 0 > 0 && $2 + 0 > 0 {
            if ($2 < 7.5) old_card = 1; if ($2 >= 10) new_card = 1; if ($1 + 0 < 580) old_driver = 1
        } END { if (old_card || old_driver) print (new_card && !old_card) ? "cu128" : "cu126" }' ||
        true
}

use_environment() {
    local venv="$root/.venv" wanted version python build
    local done="$venv/installed-${1:-base}" busy="$venv/installing"
    version=$(<"$root/.python-version")
    python=${PYTHON:-$(command -v "python$version" || echo python3)}
    wanted="$root $(cksum <"$root/pyproject.toml")"
    build=${NETLIB_TORCH_BUILD-$(torch_build)}
    [[ $build != "$(cat "$venv/torch-build" 2>/dev/null)" ]] || build=
    if [[ -e $busy || -n $build || ! -x $venv/bin/python ]] ||
        [[ $(cat "$done" 2>/dev/null) != "$wanted" ]]; then
        # pip cannot tell a half-written package from a whole one, so start over after a break.
        local usable="import pip, sys; sys.exit(sys.version_info < (${version/./,}))"
        if [[ -e $busy ]] || ! "$venv/bin/python" -c "$usable" 2>/dev/null; then
            rm -rf "$venv"
            build=${NETLIB_TORCH_BUILD-$(torch_build)}
        fi
        echo "Installing netlib into $venv" >&2
        [[ -d $venv ]] || "$python" -m venv "$venv"
        touch "$busy"
        if [[ -n $build ]]; then
            echo "Installing torch's $build build, for this machine's GPU and driver" >&2
            "$venv/bin/pip" install --quiet uv
            "$venv/bin/uv" pip install --quiet --python "$venv" --torch-backend "$build" \
                --reinstall-package torch --reinstall-package torchvision torch torchvision
            echo "$build" >"$venv/torch-build"
        fi
        "$venv/bin/pip" install --quiet --editable "$root${1:+[$1]}"
        echo "$wanted" | tee "$venv/installed-base" >"$done"
        rm "$busy"
    fi
    export PATH="$venv/bin:$PATH"
}
