"""Training many models of one shape in one batch. Each model of the batch is a replica."""
