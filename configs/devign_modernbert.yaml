# ModernBERT-base, federated on all of Devign, sized for two CPU cores that have bfloat16:
#   fedvul run --cfg configs/devign_modernbert.yaml data.root PATH/TO/devign outdir runs/modernbert
#   fedvul resume runs/modernbert federate.total_round_num 20    # two more passes, which are much quicker
# The activations of the 19 frozen layers take 3 GB of the cache. On other processors, add `train.precision float32`.
data:
  type: devign
model:
  type: transformer
  pretrained: answerdotai/ModernBERT-base
  max_length: 80
peft:
  method: lora
  layers: 3
lora:
  r: 32
  alpha: 64
  dropout: 0
  targets: [Wqkv, Wo, Wi]
federate:
  client_num: 10
  sample_client_num: 2
  sampler: group  # the clients take turns, so every function is seen once in five rounds
  total_round_num: 10
dataloader:
  batch_size: 16
train:
  precision: bfloat16
  optimizer:
    lr: 1e-3
  scheduler:
    type: cosine
grad:
  grad_clip: 1.0
criterion:
  class_weight: none
eval:
  freq: 4
  threshold: acc
