# Every key and its default comes from the stage's dataclass: see `outplay run --help`.
defaults:
  - schema
  - common
  - model: null
  - mode: all_moves
  - experiment: null
  - _self_
  - override hydra/job_logging: none
