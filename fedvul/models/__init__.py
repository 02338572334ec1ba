"""The networks belong here, with their encoders, their training schemes and the tasks that they learn."""
