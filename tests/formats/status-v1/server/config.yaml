aggregator:
  BFT_args:
    krum_agg_num: 1
    normbounding_norm_bound: null
    trimmedmean_excluded_ratio: null
  byzantine_node_num: 0
  robust_rule: fedavg
asyn:
  aggregator: goal_achieved
  broadcast_manner: after_aggregating
  min_received_num: 2
  min_received_rate: 0.0
  overselection: false
  staleness_discount_factor: 1.0
  staleness_toleration: 0
  time_budget: 0.0
  use: false
clock:
  bandwidth: 12500000.0
  seconds_per_example: 0.01
  slow_clients_rate: 0.0
  slowdown: 10.0
  use: false
compress:
  dtype: float32
  top_k: 1.0
criterion:
  class_weight: balanced
  gamma: 2.0
  type: CrossEntropyLoss
data:
  columns: {}
  fold: 1
  folds: 0
  languages:
  - c
  - cpp
  max_changed_functions: 0
  max_safe: 0
  representation: raw
  root: ''
  split_by: auto
  splits:
  - 0.8
  - 0.1
  - 0.1
  splitter: project
  splitter_args: {}
  subsample: 1.0
  task: binary
  test_projects: []
  type: demo
  undersample: 0.0
dataloader:
  batch_size: 32
demo:
  functions: 20
device: auto
distribute:
  client_host: ''
  client_port: 0
  compare: true
  data_idx: -1
  grpc_compression: nocompression
  grpc_enable_http_proxy: false
  grpc_max_receive_message_length: 0
  grpc_max_send_message_length: 0
  heartbeat: 0.5
  keep_sent: false
  kit: /stored/kits/server
  max_message_mb: 0.0
  patience: 600.0
  rejoin: false
  retry_for: 0.0
  role: server
  server_host: ''
  server_port: 0
  share_length_counts: null
  share_test_counts: true
  stall: 30.0
  use: false
early_stop:
  delta: 0.0
  improve_indicator_mode: best
  patience: 0
eval:
  freq: 1
  max_fpr: 0.05
  metrics: []
  threshold: mcc
expname: ''
federate:
  client_num: 2
  ignore_weight: false
  method:
  - moon
  - witness
  mode: distributed
  process_num: 1
  quorum: 0.5
  restore_from: ''
  round_deadline: 0.0
  sample_client_num: 0
  sample_client_rate: 1.0
  sampler: uniform
  threads_per_client: 1
  total_round_num: 3
  unseen_clients_rate: 0.0
  use_ss: false
finetune:
  batch_or_epoch: epoch
  before_eval: false
  freeze_param: []
  local_update_steps: 1
  optimizer:
    lr: null
    momentum: null
    type: null
    weight_decay: null
grad:
  grad_accum_count: 1
  grad_clip: 0.0
hpo:
  fedex:
    arms: []
    cutoff: 0.0
    diff: false
    eta0: -1.0
    gamma: 0.0
    grid: {}
    sched: auto
    ss: ''
    use: false
  grid_points: 4
  init_cand_num: 16
  larger_better: null
  metric: val_loss
  num_workers: 0
  pbt:
    max_stage: 5
    perf_threshold: null
  scheduler: rs
  sha:
    budgets: []
    elim_rate: 3
    iter: 0
    resource: rounds
  ss: ''
  table:
    eps: 0.1
    num: 27
  time:
    client_down: 0.75
    client_seconds: 1.0
    client_up: 0.25
    server_seconds: 0.0
    server_up: 0.25
  use: false
  working_folder: ''
lines:
  bits: 18
  gain: 0.0
  head: false
model:
  attention_dropout: null
  dropout: null
  fast_path: true
  input_shape: []
  long_functions: head
  max_length: 0
  max_windows: 8
  model_num_per_trainer: 1
  out_channels: 0
  pretrained: ''
  type: ngram
moon:
  mu: 1.0
  tau: 0.5
ngram:
  bits: 12
  order: 2
outdir: /stored/server
peft:
  method: none
personalization:
  K: 5
  beta: 1.0
  epoch_feature: null
  epoch_linear: 2
  local_param: []
  local_update_steps: 0
  lr: 0.0
  lr_feature: 0.0
  lr_linear: 0.0
  regular_weight: 0.1
  share_non_trainable_para: true
plugins:
- /stored/tests/runtime/witness.py
ray:
  address: ''
  cpus_per_actor: 0.0
  gpus_per_actor: 0.0
  retries: 3
report:
  html: false
  tensorboard: false
secure:
  fraction_bits: 28
  min_clients: 2
seed: 0
train:
  batch_or_epoch: epoch
  gradient_checkpointing: false
  local_update_steps: 1
  optimizer:
    betas:
    - 0.9
    - 0.999
    eps: 0.001
    lr: 0.05
    momentum: 0.0
    type: AdamW
    weight_decay: 0.01
  precision: auto
  scheduler:
    type: constant
    warmup_rounds: 0
use_gpu: false
verbose: true
