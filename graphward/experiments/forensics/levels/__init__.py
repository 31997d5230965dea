"""Loading, writing and plotting the inputs of each level."""
