# Outplay makes its own run folders and logs, so Hydra's are turned off.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: checkpoints/sweep-${now:%Y%m%d-%H%M%S}
  hydra_logging:
    root:
      level: WARNING
    loggers:
      hydra:
        level: INFO
  job:
    name: outplay
  help:
    template: |
      usage: outplay ${hydra.job.config_name} [key=value ...] [--multirun] [--cfg job]

      Presets (group=choice):

      $APP_CONFIG_GROUPS
      Settings, with their defaults (docs/configuration.md explains them):

      $CONFIG
