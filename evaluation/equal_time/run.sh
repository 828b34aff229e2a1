#!/usr/bin/env bash
# DQN, exact and outcome rewards, and three trainers, at equal time. Needs training/teachers.
source "$(dirname "$0")/../../training/recipe.sh"

runs=checkpoints/equal_time
outplay dqn teacher=exact 'games=[tic_tac_toe]' run_dir=checkpoints/exact_teacher
compare() {
  OMP_NUM_THREADS=1 PYTHONPATH=benchmarks python "$RECIPE/compare.py" $runs \
    --dqn checkpoints/teachers --exact checkpoints/exact_teacher "$@"
}
# A core each. Seed 0 takes as long as the other two, since GRPO goes on for longer there.
compare --seeds 0 "$@" &
compare --seeds 1 2 "$@"
wait $!
publish_all $runs/{untrained,all_moves,sampled,grpo}-*/
