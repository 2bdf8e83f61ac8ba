"""The LED driver: its interface, the process that implements it, and that process's client.

Only `gpio_pwm` accesses GPIO lines and PWM channels, and only `process` and `shutdown` import it.
"""
