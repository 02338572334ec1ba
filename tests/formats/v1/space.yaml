train.optimizer.lr: {type: cate, choices: [0.25, 0.5, 1, 2, 4, 8]}
