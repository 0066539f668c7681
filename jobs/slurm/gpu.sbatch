#!/usr/bin/env bash
# nightly.sbatch on GPUs: it asks Slurm for them, and stops rather than run on a CPU. It takes the same arguments.
#
#SBATCH --job-name=matchbench-nightly
#SBATCH --nodes=2
#SBATCH --gres=gpu:1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=02:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --output=results/slurm-%j.log
export MATCHBENCH_DEVICE=gpu
exec bash "${MATCHBENCH_CHECKOUT:-$PWD}/jobs/slurm/nightly.sbatch" "$@"
