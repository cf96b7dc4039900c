"""The relative pose of two keyframes, of the best kind that their sensors allow."""
