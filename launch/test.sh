#!/usr/bin/env bash
# Install if needed, then run the tests:  launch/test.sh [pytest arguments]
set -euo pipefail

extras=test
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
venv=$(cd "$venv" && pwd)
cd "$root"
exec "$venv/bin/python" -m pytest --numprocesses=2 "$@"
