# The n-gram model, trained by FedAvg on SySeVR's slices, which are renamed and split by program:
#   fedvul run --cfg configs/sysevr.yaml data.root PATH/TO/sysevr
data:
  type: sysevr
  representation: sevc
model:
  type: ngram
ngram:  # with the names gone, only longer runs of tokens tell slices apart
  order: 6
  bits: 20
federate:
  client_num: 10
  sample_client_rate: 0.5
  total_round_num: 15
dataloader:
  batch_size: 128
train:
  optimizer:
    lr: 0.5
    eps: 1e-4
    weight_decay: 0
criterion:
  class_weight: none
eval:
  freq: 3
  threshold: f1
