"""Graph networks. torch-geometric and DGL are slow to import, so they are imported only where they are used."""
