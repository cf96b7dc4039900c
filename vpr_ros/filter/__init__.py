"""The Bayes filter over places. It sees tables of numbers, and never an image."""
