# @package _global_
# What `make demo` runs: five games in under 10 minutes on two CPU cores.
optimizer: muon
learning_rate: 4.0e-4
steps: 120
save_every: 30
# Pig to 50 needs ten times the teacher's steps, and so short a run does not learn when to stop.
pig:
  target: 20
  extra_targets: []
# Nim is not learned at this length, and Pig to 20 is learned at once.
mix:
  kuhn_poker: 1.5
  nim: 0.5
  pig: 0.5
validate_every: 60
validation_states: 8
test_states: 40
# Each player has a prefix cache, which at the default size takes the run past 5 GB.
model:
  cache_gb: 0.5
eval:
  # Free-text matches against the untrained model mostly count its forfeits.
  decoding: legal
