# What every stage of the flagship has in common, and training/no_pull with it.
train() {
  outplay ppo teacher=checkpoints/teachers optimizer=muon batch_size=16 teacher_weight=1.5 \
    focus.liars_dice=0.8 balance.pig=0.8 all_moves.format_weight=0.6 all_moves.follow_teacher=0.7 \
    cooldown_power=0.5 "$@"
}

first_stage() {
  train lora.rank=48 lora.alpha=96 learning_rate=4e-4 cooldown=0.7 \
    mix.tic_tac_toe=23 mix.nim=40 mix.liars_dice=18 mix.pig=12 mix.kuhn_poker=7 "$@"
}
