"""What odometry, GNSS, external poses and hints say of a candidate. It only reads the map."""
