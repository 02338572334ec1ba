seeds: [0, 1]
base:
  data: {root: functions.jsonl, splits: [0.6, 0.2, 0.2]}
  federate: {client_num: 2, total_round_num: 2}
  train.optimizer: {type: SGD, lr: 3}
  ngram.bits: 6
  eval.freq: 0
  use_gpu: false
grid:
  federate.method: [fedavg, fedavgm]
baseline: {federate.method: fedavg}
metrics: [roc_auc, val_avg_loss]
