"""Takes the sensors' messages from DDS, and pairs them into frames."""
