"""Backdoor forensics after BEAGLE (Cheng et al., NDSS 2023), for graphs, nodes and images."""
