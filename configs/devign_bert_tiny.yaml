# BERT-tiny, fully tuned by FedAvg on Devign, sized for two CPU cores:
#   fedvul run --cfg configs/devign_bert_tiny.yaml data.root PATH/TO/devign
data:
  type: devign
model:
  type: transformer
  pretrained: google/bert_uncased_L-2_H-128_A-2
  max_length: 128
  attention_dropout: 0
federate:
  client_num: 10
  sample_client_rate: 0.5
  total_round_num: 10
dataloader:
  batch_size: 32
train:
  optimizer:
    lr: 3e-4
