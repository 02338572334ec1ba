# The recommended recipe for mined fixes. It needs no GPU and no download:
#   fedvul run --cfg configs/cve_cpu.yaml data.root PATH/TO/fixes.jsonl
model:
  type: offset
federate:
  method: fedavgm
  total_round_num: 60
dataloader:
  batch_size: 100000  # with one step a round, no site drifts toward its own project
train:
  optimizer:
    type: SGD
    lr: 6
    weight_decay: 0.0004
pairs:
  weight: 0.3  # more puts more flaws above their fixes; less ranks functions of equal length better
  fixed_as_safe: false
eval:
  freq: 10
