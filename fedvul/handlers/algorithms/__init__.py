"""The methods that train one shared model belong here, with the two baselines. A file is found without being listed."""
