# The n-gram model, trained by FedAvg on SySeVR's slices, which are renamed and split by program:
#   fedvul run --cfg configs/sysevr.yaml data.root PATH/TO/sysevr
data:
  type: sysevr
  representation: sevc
model:
  type: ngram
federate:
  client_num: 10
  sample_client_rate: 0.5
  total_round_num: 15
