"""Compares a set of query images with a database of images, by methods that the user chooses.

The methods are those of Schubert et al., "Visual Place Recognition: A Tutorial". A similarity
matrix has a row for each database image and a column for each query, and higher is more alike.

    method       which steps there are, and how a method is written
    extraction   reads a set, and runs the network and the other extractors once
    descriptors  one vector for each image
    vectors      steps on those vectors
    refinement   steps on the similarity matrix
    similarity   runs a method's steps
    decisions    which pairs are matches
"""
