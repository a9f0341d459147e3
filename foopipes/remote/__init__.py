"""What files on other servers have in common, so that each connector is only a client."""
