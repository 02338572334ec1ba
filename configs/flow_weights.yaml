# This learns which flows are flaws, from mined fixes and reviewers' verdicts. It needs no GPU and no download:
#   fedvul run --cfg configs/flow_weights.yaml data.root PATH/TO/rows
#   fedvul scan src --model RUN
model:
  type: flow_weights
data:
  languages: []  # every language
  split_by: stable  # A row keeps its side as more verdicts arrive.
