"""What the service and the explorer share as web servers."""
