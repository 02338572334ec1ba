# ReVeal, trained by FedAvg on the Devign data set, sized for two CPU cores:
#   fedvul run --cfg configs/devign_reveal.yaml data.root PATH/TO/devign
data:
  type: devign
  representation: cpg
model:
  type: reveal
federate:
  client_num: 10
  sample_client_rate: 0.5
  total_round_num: 12
