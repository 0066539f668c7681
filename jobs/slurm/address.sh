# The address by which Slurm reaches this node. Left to itself, Ray picks the one with a route to the internet.
node_address() {
  local name address
  name=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
  read -r address _ < <(getent ahostsv4 "$name")
  [[ -n $address ]] || { echo "Could not finish: no IPv4 address for the node $SLURMD_NODENAME." >&2; return 1; }
  echo "$address"
}
