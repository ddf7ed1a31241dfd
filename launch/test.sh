#!/usr/bin/env bash
# Set up .venv and run the tests.
#   launch/test.sh [pytest options]
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment test
cd "$root"
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
