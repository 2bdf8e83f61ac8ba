"""Handlers of the control methods. They run on the loop's thread; `method_table` maps method names to them."""
