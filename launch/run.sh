#!/usr/bin/env bash
# Install if needed, then train:  launch/run.sh experiments/lih_ferminet.py [--config.KEY=VALUE ...]
set -euo pipefail

if [[ $# -eq 0 || $1 == -* ]]; then
  echo "usage: $0 CONFIG[:ARG] [--config.KEY=VALUE ...] [--dry_run]" >&2
  [[ ${1:-} == --help || ${1:-} == -h ]] && exit 0
  exit 2
fi

extras=
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
exec "$venv/bin/python" -m nnvmc.train --config="$1" "${@:2}"
