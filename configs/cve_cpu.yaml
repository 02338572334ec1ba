# The recommended recipe for mined fixes. It needs no GPU and no download:
#   fedvul run --cfg configs/cve_cpu.yaml data.root PATH/TO/fixes.jsonl
model:
  type: kinds
federate:
  method: fedavgm
  total_round_num: 60
fedavgm:
  beta: 0.8
dataloader:
  batch_size: 100000  # with one step a round, no site drifts toward its own project
train:
  optimizer:
    type: SGD
    lr: 2
    weight_decay: 0.004
pairs:
  weight: 0.01  # more puts more flaws above their fixes, and ranks a tree's functions worse
  fixed_as_safe: false
eval:
  freq: 10
