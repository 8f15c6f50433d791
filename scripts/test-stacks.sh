#!/usr/bin/env bash
# Runs the tests marked quick or compatibility on the oldest and the newest supported stack. Needs micromamba, for the
# Pythons and for a small CPU build of the old torch. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${COREMATCH_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/corematch}
common="click hypothesis pillow pydantic pytest pytest-timeout PyYAML rosbags safetensors setuptools tabulate tqdm wheel"

test_stack() {
    local prefix=$home/stack-$1 conda=$2 pip="$3 $common"
    shift 3
    if [[ $(cat "$prefix/installed" 2>/dev/null) != "$conda $pip" ]]; then
        rm -rf "$prefix"
        (set -f && micromamba create -y -q -p "$prefix" -c conda-forge pip $conda && "$prefix/bin/python" -m pip install -q $pip)
        echo "$conda $pip" >"$prefix/installed"
    fi
    "$prefix/bin/python" -c 'import sys, cv2, numpy, torch; print(sys.version.split()[0], *(f"{m.__name__} {m.__version__}" for m in (numpy, cv2, torch)))'
    env -u PYTHONPATH -u LD_LIBRARY_PATH "$prefix/bin/python" -m pytest -q --ignore test/ros \
        -m "(quick or compatibility) and not real_data" "$@"
}

test_stack jetpack6 "python=3.10 pytorch=2.4.*=cpu*" "numpy==1.21.5 opencv-python-headless==4.5.4.60 scikit-image" "$@"
# scikit-image and poselib have no build for Python 3.15 yet. Their tests skip here, and run in scripts/test.sh.
test_stack current "python=3.15" "torch opencv-python-headless matplotlib" "$@"
