"""The methods that train one shared model, and the two baselines. A file here is found without being listed."""
