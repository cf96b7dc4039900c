"""Files that say where a camera was. `layouts` declares each kind, and `reading` reads them all."""
