#!/usr/bin/env bash
# Runs ruff, mypy, import-linter and all tests. Arguments go to pytest: `-m quick` takes under a minute.
set -eo pipefail
source "$(dirname "$0")/environment.sh"
cd "$repository"
ruff check .
ruff format --check .
mypy
lint-imports --no-cache --no-logo
# The tests have no network, and those of variant M skip unless its backbone is in the hub's cache.
# CI passes --require-backbone, which turns those skips into failures.
python -c 'import sys, huggingface_hub as hub
sys.exit(not isinstance(hub.try_to_load_from_cache("facebook/dinov2-small", "model.safetensors"), str))' ||
    python -m coreMatch_ros fetch M "$COREMATCH_HOME/dinov2-small" --half --overwrite ||
    echo "Warning: fetching the backbone failed, so the tests of variant M cannot run" >&2
isolated python -m pytest "$@"
