"""What an encoder is, when two are the same, and how to come by one."""
