#!/usr/bin/env bash
# Builds the wheel, installs it in another environment, and runs tests there. docs/guides/install.md says what each needs.
#   tests/platforms/run.sh zig|arm|windows|oldest|newest [ARGUMENTS FOR PYTEST]
# Arguments replace the environment's default choice of tests. The environments are kept in $ENVIRONMENTS.
set -euo pipefail
cd "$(dirname "$0")/../.."
unset PYTHONPATH PYTHONDONTWRITEBYTECODE CC DYNAMOLD_CFLAGS

name=$1
shift
home=${ENVIRONMENTS:-$PWD/.cache/environments}
prefix=$home/$name
smoke=tests/platforms/smoke.py
numerics=(tests/codegen/solvers tests/codegen/test_{random_networks,float32_gradients,pitfalls}.py)

need() {
    for program; do
        command -v "$program" >/dev/null || { echo "This needs $program: see docs/guides/install.md." >&2; exit 1; }
    done
}

conda_python() {
    need micromamba
    [ -d "$prefix" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
}

# uv can choose the lowest versions, and can install for another platform.
uv=$home/tools/bin/uv
if [ ! -x "$uv" ]; then
    "${PYTHON:-python3}" -m venv "$home/tools"
    "$home/tools/bin/python" -m pip install --quiet uv
fi
"$uv" build --quiet --clear --out-dir "$home/wheel-$name"
wheel=$(echo "$home/wheel-$name"/*.whl)
install() { "$uv" pip install --quiet --reinstall-package dynamold "$@"; }

case $name in
zig)
    "$uv" venv --quiet --allow-existing --python "$home/tools/bin/python" "$prefix"
    install --python "$prefix" "$wheel[compiler]" pytest
    # The PATH holds nothing but this environment, so it has no compiler.
    PATH=$prefix/bin pytest -r fEs "${@:-$smoke}"
    ;;
arm)
    need qemu-aarch64 aarch64-linux-gnu-gcc
    conda_python --platform linux-aarch64 python=3.12
    install --python-version 3.12 --python-platform aarch64-manylinux_2_28 \
        --target "$prefix/lib/python3.12/site-packages" "$wheel" pytest
    # Python takes this script for its own program, so the tests' subprocesses are emulated too.
    cat >"$prefix/bin/emulated" <<'END'
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -0 "$0" "$(dirname "$0")/python" "$@"
END
    chmod +x "$prefix/bin/emulated"
    [ $# -gt 0 ] || set -- "$smoke" "${numerics[@]}"
    CC=aarch64-linux-gnu-gcc DYNAMOLD_CFLAGS=-mcpu=cortex-a72 "$prefix/bin/emulated" -m pytest -r fEs "$@"
    ;;
windows)
    # Python 3.12 and later call a function that Wine 8 lacks, and NumPy needs the real C runtime that comes with Python.
    need wine
    conda_python --platform win-64 python=3.11
    install --python-version 3.11 --python-platform x86_64-pc-windows-msvc \
        --target "$prefix/Lib/site-packages" "$wheel" pytest
    ln -sfn include "$prefix/Include" # Python spells it so, and for the host's compiler the case matters
    export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;winemenubuilder.exe=d"
    export DYNAMOLD_CACHE="Z:$prefix/cache of café"
    [ -d "$WINEPREFIX" ] || wine winecfg -v win10
    if [ "${CROSS:-gcc}" = zig ]; then
        "$uv" pip install --quiet --python "$home/tools" ziglang
        compiler="'$home/tools/bin/python' -m ziglang cc -target native-windows-gnu"
    else
        need x86_64-w64-mingw32-gcc
        compiler=x86_64-w64-mingw32-gcc
    fi
    # The pipe gives Python an output that it can use wherever this script's own output goes.
    CC="'Z:$prefix/python.exe' 'Z:$PWD/tests/platforms/wine_cc.py' $compiler" \
        wine "$prefix/python.exe" -m pytest -r fEs "${@:-$smoke}" </dev/null 2>&1 | cat
    ;;
oldest)
    "$uv" venv --quiet --clear --python 3.11 "$prefix"
    install --python "$prefix" --resolution lowest-direct --requirements pyproject.toml --extra dask --extra compiler --extra jax
    install --python "$prefix" "$wheel" pytest
    PATH=$prefix/bin:$PATH pytest -r fEs "$@"
    if [ $# = 0 ]; then
        PATH=$prefix/bin pytest -r fEs "$smoke"
    fi
    ;;
newest)
    conda_python python
    install --python "$prefix/bin/python" --upgrade "$wheel[dask,jax]" pytest
    PATH=$prefix/bin:$PATH pytest -r fEs "$@"
    ;;
*)
    echo "There is no environment named $name. Choose zig, arm, windows, oldest or newest." >&2
    exit 2
    ;;
esac
