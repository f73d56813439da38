# Sourced by run.sh and test.sh, with the package's extras in $extras. Sets $root and $venv, and
# installs into $venv unless it is up to date.
#   PYTHON      the interpreter for a new environment (default: python3)
#   NNVMC_VENV  where the environment lives (default: .venv in the checkout)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${NNVMC_VENV:-$root/.venv}

if [[ ! -x $venv/bin/pip ]]; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "error: nnvmc needs Python 3.11 or later. Name one, as in PYTHON=python3.12 $0" >&2
    exit 2
  fi
  "$python" -m venv "$venv"
fi

if driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) &&
  [[ $driver =~ ^[0-9]+ ]]; then
  # CUDA 13 needs driver 580.
  if ((BASH_REMATCH[0] >= 580)); then cuda=cuda13; else cuda=cuda12; fi
  extras=${extras:+$extras,}$cuda
fi

# Compiling every module to bytecode would double the install's time, so Python must be free to
# cache the ones that it imports. Otherwise each process would take seconds longer to start.
unset PYTHONDONTWRITEBYTECODE

stamp=$venv/.installed-$extras
if ! cmp -s "$root/setup.cfg" "$stamp"; then
  echo "Installing nnvmc into $venv" >&2
  "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
    -e "$root${extras:+[$extras]}" >&2
  cp "$root/setup.cfg" "$stamp"
fi
