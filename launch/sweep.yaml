# From the checkout:  wandb sweep launch/sweep.yaml,  then the `wandb agent` command that it prints.
program: train.py
method: bayes
run_cap: 20
metric:
  name: val_accuracy  # never the test score: a sweep that sees it has trained on it
  goal: maximize
parameters:
  data: {value: digits}
  model: {value: lenet-bn}
  lr: {distribution: log_uniform_values, min: 0.001, max: 0.03}
  weight_decay: {values: [0.0, 0.05, 0.2]}
  batch_size: {values: [32, 64, 128]}
command: [accelerate, launch, "${program}", "${args}"]
