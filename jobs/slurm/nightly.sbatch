#!/usr/bin/env bash
# Brings up Ray across the allocation, runs `matchbench scheduled` on it, and exits with its status.
#
#   sbatch [SLURM OPTIONS] jobs/slurm/nightly.sbatch [SUITE --root DIR [OPTIONS]]
#
# Submit it from a checkout that every node can see, or name one in MATCHBENCH_CHECKOUT.
# It asks for no GPU, since a cluster that has none would refuse the job. gpu.sbatch asks for them.
# MATCHBENCH_RAY_PORT is the head's port, by default 6379. Ray's token is made for the job, and encrypts nothing.
# To stop it cleanly: scancel --batch --signal=TERM JOB. It also saves what it has two minutes before the time limit.
#
#SBATCH --job-name=matchbench-nightly
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=02:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --output=results/slurm-%j.log
set -uo pipefail

checkout=${MATCHBENCH_CHECKOUT:-$PWD}
bin=$checkout/.venv/bin
if [[ ! -x $bin/matchbench ]]; then
  echo "Error: $bin/matchbench is missing. Run \`make setup\` in the checkout, or set MATCHBENCH_CHECKOUT." >&2
  exit 2
fi
# The CUDA build is installed to run on GPUs, so a job that has it does not fall back on a CPU.
if compgen -G "$checkout/.venv/lib/python*/site-packages/mxnet_cu*" >/dev/null; then
  export MATCHBENCH_DEVICE=${MATCHBENCH_DEVICE:-gpu}
fi
(($#)) || set -- "$checkout/jobs/nightly.toml" --root results/nightly --fail-on failed,nonfinite,differs

# The token travels in the environment, which other users cannot read, and never in a file or an argument.
RAY_AUTH_TOKEN=$("$bin/python" -c 'import secrets; print(secrets.token_hex(32))') || exit 3
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
unset RAY_ADDRESS RAY_AUTH_TOKEN_PATH

# shellcheck source=jobs/slurm/address.sh
source "$checkout/jobs/slurm/address.sh"
address=$(node_address):${MATCHBENCH_RAY_PORT:-6379} || exit 3

stopping=0 child=
trap 'stopping=1; [[ -z $child ]] || kill "$child" 2>/dev/null' TERM INT

# Bash runs a trap only between commands, or by cutting `wait` short.
run() {
  ((stopping)) && return 130
  "$@" {lifeline}>&- &
  child=$!
  local status
  while wait "$child"; status=$?; kill -0 "$child" 2>/dev/null; do :; done
  child=
  return "$status"
}

# Each node lives until its input closes. A signal would not do, because srun passes SIGTERM on as SIGKILL.
exec {lifeline}> >(
  exec srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
    --export=ALL --whole --cpu-bind=none --input=all --wait=0 --kill-on-bad-exit=0 \
    bash "$checkout/jobs/slurm/node.sh" "$bin" "$address" "$SLURMD_NODENAME"
)
nodes=$!

# If Ray does not come up, matchbench is still run: it is what reports that, and calls --on-failure.
run "$bin/python" "$checkout/jobs/slurm/await_nodes.py" "$address" "$SLURM_JOB_NUM_NODES"
run "$bin/matchbench" scheduled "$@" --address "$address"
status=$?

trap '' TERM INT
exec {lifeline}>&-
wait "$nodes"
case $status in
  0 | 1 | 2 | 3 | 130) exit "$status" ;;
  *) exit $((stopping ? 130 : 3)) ;;
esac
