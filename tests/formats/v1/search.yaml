data: {root: functions.jsonl, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 2, total_round_num: 3, process_num: 1, threads_per_client: 1}
train.optimizer.type: SGD
ngram.bits: 6
use_gpu: false
verbose: false
hpo: {ss: space.yaml, scheduler: sha, init_cand_num: 3, sha.budgets: [1, 2], working_folder: search}
