"""Tools that install gazed, plan and calibrate rigs, and train its models."""
