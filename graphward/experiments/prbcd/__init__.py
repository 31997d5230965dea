"""`graphward prbcd`: an attack on the accuracy of a whole graph."""
