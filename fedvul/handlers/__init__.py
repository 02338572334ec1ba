"""The round protocol, FedAvg, and a folder for each family of methods that change it."""
