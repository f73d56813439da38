#!/usr/bin/env bash
# Train on several nodes, through pre-emptions and time limits. Submit it from the checkout:
#   sbatch [options] launch/slurm.sh experiments/ch4_ferminet.py [--config.KEY=VALUE ...]
# Options to sbatch override those below. Keep one task for each GPU.
#
#SBATCH --job-name=nnvmc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@180
set -euo pipefail

if [[ $# -eq 0 || $1 == -* || -z ${SLURM_JOB_ID:-} ]]; then
  echo "usage: sbatch [options] launch/slurm.sh CONFIG[:ARG] [--config.KEY=VALUE ...]" >&2
  exit 2
fi

# SLURM runs a copy of this script, so its own path does not lead to the checkout.
python=${NNVMC_VENV:-.venv}/bin/python
if [[ ! -x $python ]]; then
  echo "error: $python does not exist. Install first, with launch/run.sh CONFIG --dry_run on a" \
    "node with a GPU, or set NNVMC_VENV." >&2
  exit 2
fi

# --gpus-per-task would hide each task's GPU from the others, and so keep NCCL off NVLink.
if [[ -n ${SLURM_GPUS_PER_TASK:-} && -z ${SLURM_GPU_BIND:-} ]]; then
  export SLURM_GPU_BIND=none
  unset SLURM_TRES_BIND
fi

status=0
srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  "$python" -m nnvmc.train --distributed --config="$1" "${@:2}" || status=$?

# 143 means that the run saved and ended on SIGTERM. SLURM requeues a job that it pre-empts, but
# not one that ends on the warning before a time limit. A cancelled job is no longer RUNNING.
if ((status == 143)) && [[ $(squeue --noheader --format=%T --jobs="$SLURM_JOB_ID") == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
