"""Multilayer perceptrons, trained as in the two articles: by backprop or the fast method."""
