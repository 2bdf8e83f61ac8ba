"""Areas of interest (AOIs): rectangles on a surface that a client declares, with dwell selection and statistics."""
